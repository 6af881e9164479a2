package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/convoy"
)

const (
	permissions    nfs.Mode = 0o777
	groupAndOthers nfs.Mode = 0o077
	private        nfs.Mode = 0o600
)

// copyOf says what a name stands for after copyLeaf: whether it has the source's data, and if so which inode. A dry run makes none.
type copyOf struct {
	exists bool
	fileID uint64
}

// copyLeaf copies anything but a directory. If the source changes or is replaced meanwhile, it starts again, and updates n.
func (j job) copyLeaf(ctx context.Context, n *engine.Node, t target) (result copyOf, _ error) {
	if j.mirror != nil && j.mirror.needsNoLook(&n.Attr, t.listed) {
		return copyOf{true, t.listed.fileID}, nil
	}
	err := engine.RepeatCopy(ctx, func(tries *engine.Tries) (err error) {
		if !tries.IsFirst() {
			t.known = false
			if err := j.findAgain(ctx, n); err != nil {
				return err
			}
		}
		if err := j.examine(ctx, n, &t); err != nil {
			return err
		}
		result, err = j.tryLeaf(ctx, tries, n, t)
		return err
	})
	return result, err
}

func (j job) tryLeaf(ctx context.Context, tries *engine.Tries, n *engine.Node, t target) (_ copyOf, err error) {
	old := &t.old.Attr
	if t.exists() && j.skips(&n.Attr, old) { // -u may leave a newer file there, whose data is not for the source's other names.
		return copyOf{!j.NoClobber && old.Type == n.Attr.Type && old.Mtime == n.Attr.Mtime, old.FileID}, nil
	}
	if t.exists() && j.mirror != nil {
		if done, err := j.refresh(ctx, n, t); done || err != nil {
			return copyOf{err == nil, old.FileID}, err
		}
	}
	var fileID uint64
	t.in.beginChange()
	switch {
	case n.Attr.Type == nfs.Directory:
		err = syscall.EISDIR
	case n.Attr.Type != nfs.Regular && !j.Recursive:
		err = engine.ErrSpecial
	case j.DryRun:
		err = j.pretend(ctx, n, t)
	case n.Attr.Type == nfs.Regular:
		fileID, err = j.copyFile(ctx, tries, n, t)
	default:
		fileID, err = j.copySpecial(ctx, n, t)
	}
	if errors.Is(err, errTaken) {
		return copyOf{}, nil
	} else if err != nil {
		return copyOf{}, err
	}
	j.did(Copied, n)
	j.Receipts.add(n)
	return copyOf{true, fileID}, nil
}

// pretend is a dry run's copy.
func (j job) pretend(ctx context.Context, n *engine.Node, t target) error {
	if n.Attr.Type == nfs.Regular {
		j.Bytes.Add(int64(n.Attr.Size))
	}
	if t.clear != nil {
		return t.clear(ctx)
	}
	return nil
}

// skips reports whether -n or -u leaves an existing destination alone.
func (c *Copier) skips(source, old *nfs.Attr) bool {
	return c.NoClobber || c.Update && !old.Mtime.Time().Before(source.Mtime.Time())
}

func (j job) findAgain(ctx context.Context, n *engine.Node) error {
	if n.Parent != nil {
		entry, _, err := j.from.Ops.Lookup(ctx, nil, nfs.Name{Dir: n.Parent.Handle, Name: n.Name})
		if err != nil {
			return err
		}
		n.Entry = entry
		return j.follow(ctx, n)
	}
	found, _, err := j.from.find(ctx, j.lastLink())
	if err == nil {
		n.Entry = found.Entry
	}
	return err
}

func (j job) copySpecial(ctx context.Context, n *engine.Node, t target) (fileID uint64, err error) {
	object := nfs.NewObject{Type: n.Attr.Type, Mode: n.Attr.Mode & permissions, Umask: j.Umask, Device: n.Attr.Device}
	if n.Attr.Type == nfs.Symlink {
		if object.Target, err = j.from.Ops.ReadLink(ctx, nil, n.Handle); err != nil {
			return 0, err
		}
		object.Umask = 0
	}
	var kept extras
	if j.keepsAttributes() {
		if kept.acls, err = j.from.aclsOf(ctx, n.Entry); err != nil {
			return 0, err
		}
		object.Mode &^= kept.withheld
	}
	return j.replace(ctx, t, func(p *part) (nfs.Entry, error) {
		made, _, err := j.to.Ops.Make(ctx, nil, p.Name, object)
		if err == nil && j.keepsAttributes() {
			err = j.preserve(ctx, n, made, kept, t.in.mayPassOnACL())
		}
		return made, err
	})
}

// recipe says how a copy gets its attributes: some at its creation, some with its data, and the rest from finish.
type recipe struct {
	file   nfs.NewFile
	set    nfs.SetAttr
	finish func(made nfs.Entry) error
}

// plainRecipe is for a copy that keeps nothing of its source. It gets the mode, or else all that the file which it replaces has.
func (j job) plainRecipe(ctx context.Context, t target, mode nfs.Mode) (recipe, error) {
	if t.old.Attr.Type != nfs.Regular {
		return recipe{file: nfs.NewFile{Mode: mode, Umask: j.Umask}, finish: func(nfs.Entry) error { return nil }}, nil
	}
	had, err := j.replacedExtras(ctx, t.old)
	return recipe{file: nfs.NewFile{Mode: private, Umask: j.Umask}, finish: func(made nfs.Entry) error { return j.inherit(ctx, t.old, made, had) }}, err
}

// archiveRecipe is for a copy that keeps its source's attributes. In the usual case they go with its data.
func (j job) archiveRecipe(ctx context.Context, n *engine.Node, known *nfs.Xattrs, t target) (r recipe, err error) {
	var had extras
	if t.old.Attr.Type == nfs.Regular && !j.takesNames() {
		if had, err = j.replacedExtras(ctx, t.old); err != nil {
			return r, err
		}
	}
	kept, err := j.sourceExtras(ctx, n, known)
	r.file = nfs.NewFile{Mode: private, Umask: j.Umask}
	if kept.isEmpty() && len(had.xattrs) == 0 && (!j.dropsACLs(&kept) || !t.in.mayPassOnACL()) && isOurs(&n.Attr) && n.Attr.Mode&^permissions == 0 {
		r.set = modeAndTimes(&n.Attr)
		r.finish = func(made nfs.Entry) error { _, err := j.keepOwner(ctx, &n.Attr, made); return err }
		return r, err
	}
	r.finish = func(made nfs.Entry) error {
		if err := j.inheritXattrs(ctx, made, had.xattrs); err != nil {
			return err
		}
		return j.preserve(ctx, n, made, kept, t.in.mayPassOnACL())
	}
	return r, err
}

// sharesCalls reports whether a file is for a convoy. One that stays on its server is not, since the server copies it.
func (j job) sharesCalls(n *engine.Node) bool {
	return n.Attr.Type == nfs.Regular && n.Attr.Size < engine.SmallFile && j.from.Site != j.to.Site && (j.from.Ops.Limits().Batches || j.to.Ops.Limits().Batches)
}

// reserveMemory waits until there is room for a file's data in transit.
func (j job) reserveMemory(ctx context.Context, n *engine.Node) (release func(), err error) {
	// A member must not wait for memory that the others hold. They are few and small enough to go uncounted.
	if j.sharesCalls(n) && convoy.IsMember(ctx) {
		return func() {}, nil
	}
	convoy.Leave(ctx)
	weight := int64(min(2*n.Attr.Size+nfs.PageSize, largeFileMemory))
	return func() { j.memory.Release(weight) }, j.memory.Acquire(ctx, weight)
}

func (j job) copyFile(ctx context.Context, tries *engine.Tries, n *engine.Node, t target) (fileID uint64, _ error) {
	release, err := j.reserveMemory(ctx, n)
	if err != nil {
		return 0, err
	}
	defer release()
	source, err := tries.OpenInConvoy(ctx, j.from.Ops, n.Entry, j.keepsAttributes())
	if err != nil {
		return 0, err
	}
	defer source.Close(ctx)
	n.Attr = source.Attr

	var r recipe
	if j.keepsAttributes() {
		r, err = j.archiveRecipe(ctx, n, source.Xattrs, t)
	} else {
		r, err = j.plainRecipe(ctx, t, n.Attr.Mode&permissions)
	}
	if err != nil {
		return 0, err
	}
	if n.Attr.Size < engine.SmallFile && j.to.Remote && j.from.Site != j.to.Site && !engine.IsSparse(&n.Attr) {
		data := make([]byte, n.Attr.Size+1)
		// The buffer is left to the collector, so a late reply can do no harm.
		if size, err := source.ReadInto(ctx, data, 0); err != nil {
			return 0, err
		} else if size < len(data) {
			return j.storeSmall(ctx, source, data[:size], t, r)
		}
	}
	var moved int64
	fileID, err = j.store(ctx, t, r, func(p *part, created *nfs.Created) error {
		c := engine.Copy{
			From: source, To: created.File, Ops: j.to.Ops, Target: created.Entry, SameServer: j.from.Site == j.to.Site, Set: r.set,
			Moved: func(n int64) { moved += n; j.Bytes.Add(n) },
		}
		if source.Size >= resumableSize {
			return j.fillResumable(ctx, t, p, created, c)
		}
		return c.Run(ctx)
	})
	if err != nil {
		j.Bytes.Add(-moved)
	}
	return fileID, err
}

// storeSmall sends a file's data with its creation.
func (j job) storeSmall(ctx context.Context, source *engine.Original, data []byte, t target, r recipe) (fileID uint64, _ error) {
	if err := source.CheckBytes(ctx, data); err != nil {
		return 0, err
	}
	j.Bytes.Add(int64(len(data)))
	return j.replace(ctx, t, func(p *part) (nfs.Entry, error) {
		made, err := engine.WriteAll(ctx, j.to.Ops, p.Name, r.file, nfs.Content{Data: data, Set: r.set})
		if err == nil {
			err = r.finish(made)
		}
		return made, err
	})
}

// store makes a file, has fill write its data, and gives it the target's name.
func (j job) store(ctx context.Context, t target, r recipe, fill func(*part, *nfs.Created) error) (fileID uint64, _ error) {
	return j.replace(ctx, t, func(p *part) (nfs.Entry, error) {
		created, err := engine.Create(ctx, j.to.Ops, p.Name, r.file)
		if err != nil {
			return nfs.Entry{}, fmt.Errorf("making the copy: %w", err)
		}
		if err = fill(p, &created); err == nil {
			err = r.finish(created.Entry)
		}
		// It is the close that syncs a local file, so the attributes come before it.
		return created.Entry, cmp.Or(err, created.File.Close(ctx))
	})
}
