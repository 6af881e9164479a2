package tree

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

const ownerRights nfs.Mode = 0o700

var errBarred = errors.New("it is a mount point whose mount has ended: mount it again, or run chmod u+w,-t on it")

// directory is one that copies are made in. In a dry run, one that is yet to be made has no handle.
type directory struct {
	nfs.Entry
	mayPassOnACL func() bool
	parts        resumables
	// changed says that a name in it has been made or removed, or at least tried.
	changed atomic.Bool

	// The rest is for sync. unlock, if not nil, gives the owner all rights until the directory gets its source's mode.
	unlock  func()
	listing *listing
	// isForeign says that it lies on another filesystem than the top of the destination.
	isForeign bool
}

func (s *Site) directory(ctx context.Context, entry nfs.Entry) *directory {
	return &directory{Entry: entry, mayPassOnACL: sync.OnceValue(func() bool { return s.mayPassOnACL(ctx, entry.Handle) })}
}

func isBarred(dir *nfs.Attr) bool { return mounts.IsBarred(uint16(dir.Mode)) }

// beginChange comes before each change of a name in the directory.
func (d *directory) beginChange() {
	d.changed.Store(true)
	if d.unlock != nil {
		d.unlock()
	}
}

// allowUnlocking lets sync change a read-only directory, which gets its source's mode again afterwards.
func (j job) allowUnlocking(ctx context.Context, dir *directory) {
	if !j.DryRun {
		dir.unlock = sync.OnceFunc(func() { j.to.unlock(ctx, dir.Entry) })
	}
}

// unlock lets the owner of a directory change it, and reports whether its mode may have changed.
// If it is somebody else's, the calls that follow say so.
func (s *Site) unlock(ctx context.Context, dir nfs.Entry) (changed bool) {
	if dir.Attr.Mode&ownerRights == ownerRights {
		return false
	}
	_, err := s.Ops.SetAttr(ctx, nil, dir.Handle, nfs.SetAttr{Mode: new(dir.Attr.Mode | ownerRights)})
	return err == nil || ctx.Err() != nil
}

// isOtherFilesystem reports whether a directory is a mount point or a referral.
func (s *Site) isOtherFilesystem(parent *nfs.Attr, dir nfs.Entry) bool {
	here, isLocal := s.Ops.(interface{ IsMountPoint(nfs.Handle) bool })
	return dir.Attr.FSID != parent.FSID || isLocal && here.IsMountPoint(dir.Handle)
}

// isEmpty reads no more of a directory than it must.
func (s *Site) isEmpty(ctx context.Context, dir nfs.Handle) (bool, error) {
	page, err := s.Ops.ReadDir(ctx, nil, dir, nfs.Position{})
	return len(page.Entries) == 0, err
}

func (j job) copyDirectory(ctx context.Context, n *engine.Node, t target) error {
	if err := j.checkDirectory(ctx, n); err != nil {
		return err
	}
	if err := j.examine(ctx, n, &t); err != nil {
		return err
	}
	dir, made, err := j.enter(ctx, n, t)
	if err != nil {
		return err
	}
	if n.Parent == nil {
		j.top = dir.Entry
	}
	j.Receipts.add(n)
	// The extras are read first: the source may lie within the target, and the files' batches then know what the server lacks.
	// sync waits until it needs them, which for an unchanged directory is never.
	kept := sync.OnceValue(func() extras { return j.directoryExtras(ctx, n) })
	if j.keepsAttributes() && (dir.listing == nil || j.aboveSource != nil) {
		kept()
	}
	listErr := j.copyEntries(ctx, n, dir, made)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if dir.listing != nil {
		j.mirror.noteExtraneous(j, n, dir)
		if !j.mirror.isCurrent(&n.Attr, summarize(&dir.Attr)) {
			j.did(Updated, n)
		} else if !dir.changed.Load() {
			return listErr
		}
	}
	if j.DryRun {
		return listErr
	}
	if j.keepsAttributes() {
		err = j.preserve(ctx, n, dir.Entry, kept(), !made || t.in.mayPassOnACL())
	} else if lacking := ownerRights &^ n.Attr.Mode; made && lacking != 0 {
		_, err = j.to.Ops.SetAttr(ctx, nil, dir.Handle, nfs.SetAttr{Mode: new(dir.Attr.Mode &^ lacking)})
	}
	return errors.Join(listErr, err, j.to.syncDir(dir.Handle))
}

// checkDirectory refuses a directory of the source that a link or a mount has led back to, before a copy of it is made.
func (j job) checkDirectory(ctx context.Context, n *engine.Node) error {
	if err := n.CheckDepth(); err != nil {
		return err
	}
	if j.top.Handle != "" && j.from.IsSame(ctx, n.Entry, j.to.Site, j.top) {
		return errIntoItself
	}
	if j.mirror != nil {
		return j.mirror.admitDirectory(n)
	}
	return nil
}

func (j job) directoryExtras(ctx context.Context, n *engine.Node) extras {
	kept, err := j.sourceExtras(ctx, n, nil)
	if err != nil {
		j.complain("copy all of", n.Path(), err)
		kept.withheld = groupAndOthers
	}
	return kept
}

// enter returns the directory that a source's entries go to, and makes it if it is absent.
func (j job) enter(ctx context.Context, n *engine.Node, t target) (dir *directory, made bool, err error) {
	if made = t.old.Attr.Type != nfs.Directory; made {
		if t.old, made, err = j.makeDirectory(ctx, n, t); err != nil {
			return nil, false, fmt.Errorf("making the directory: %w", err)
		}
	}
	dir = j.to.directory(ctx, t.old)
	switch {
	case made:
		j.did(Made, n)
		dir.parts.allFound = true
	case j.mirror != nil:
		err = j.survey(ctx, n, t.in, dir)
	case !j.DryRun:
		j.to.removeLeftovers(ctx, dir)
	}
	return dir, made, err
}

func (j job) makeDirectory(ctx context.Context, n *engine.Node, t target) (dir nfs.Entry, made bool, err error) {
	t.in.beginChange()
	if j.DryRun {
		return dir, true, nil
	}
	if t.exists() { // Only sync comes here with something in the way.
		if _, err := j.to.Ops.Remove(ctx, nil, t.Name, false); err != nil && !nfs.IsGone(err) {
			return dir, false, err
		}
		t.Was = ""
	}
	mode := n.Attr.Mode & (permissions | syscall.S_ISVTX)
	if j.keepsAttributes() { // Its group may not be the right one yet.
		mode = 0
	}
	dir, _, err = j.to.Ops.Make(ctx, nil, t.Name, nfs.NewObject{Type: nfs.Directory, Mode: mode | ownerRights, Umask: j.Umask &^ ownerRights})
	if !errors.Is(err, syscall.EEXIST) || j.moving {
		return dir, true, err
	}
	// Another copy is at work here.
	if dir, _, err = j.to.Ops.Lookup(ctx, nil, t.Name); err == nil && dir.Attr.Type != nfs.Directory {
		err = syscall.ENOTDIR
	}
	return dir, false, err
}

// copyEntries copies last a directory whose copy would overwrite its own siblings.
func (j job) copyEntries(ctx context.Context, n *engine.Node, dir *directory, isEmpty bool) error {
	if j.shallow {
		return nil
	}
	var mu sync.Mutex
	var last []func()
	err := j.pool.EachInConvoys(ctx, j.from.Ops, n, j.sharesCalls, func(ctx context.Context, child *engine.Node) {
		t := target{Name: nfs.Name{Dir: dir.Handle, Name: child.Name}, in: dir, known: isEmpty}
		if dir.listing != nil {
			dir.listing.claim(&t)
		}
		switch {
		case j.mirror != nil && isPart(&child.Item):
		case !isEmpty && j.overwritesSource(ctx, child, t.Name):
			mu.Lock()
			defer mu.Unlock()
			last = append(last, func() { j.visit(ctx, child, t) })
		default:
			j.visit(ctx, child, t)
		}
	})
	for _, visit := range last {
		visit()
	}
	return err
}
