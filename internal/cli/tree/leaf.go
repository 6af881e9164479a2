package tree

import (
	"cmp"
	"context"
	"fmt"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

const (
	permissions nfs.Mode = 0o777
	private     nfs.Mode = 0o600
)

// copyLeaf copies anything but a directory.
func (j job) copyLeaf(ctx context.Context, n *engine.Node, t target) error {
	if t.exists() && j.Update && !t.old.Attr.Mtime.Time().Before(n.Attr.Mtime.Time()) {
		return nil
	}
	var err error
	switch {
	case n.Attr.Type == nfs.Regular:
		err = j.copyFile(ctx, n, t)
	case j.Recursive:
		err = j.copySpecial(ctx, n, t)
	default:
		err = engine.ErrSpecial
	}
	if err == nil {
		j.Files.Add(1)
	}
	return err
}

func (j job) copySpecial(ctx context.Context, n *engine.Node, t target) (err error) {
	object := nfs.NewObject{Type: n.Attr.Type, Mode: n.Attr.Mode & permissions, Umask: j.Umask, Device: n.Attr.Device}
	if n.Attr.Type == nfs.Symlink {
		if object.Target, err = j.from.Ops.ReadLink(ctx, nil, n.Handle); err != nil {
			return err
		}
		object.Umask = 0
	}
	return j.to.replace(ctx, t.Name, func(part nfs.Name) (nfs.Handle, error) {
		made, _, err := j.to.Ops.Make(ctx, nil, part, object)
		if err == nil && j.Archive {
			err = j.preserve(ctx, n, made, nil)
		}
		return made.Handle, err
	})
}

func (j job) copyFile(ctx context.Context, n *engine.Node, t target) error {
	overwrites := t.exists() && t.old.Attr.Type == nfs.Regular
	if overwrites {
		if err := engine.MayWrite(ctx, j.to.Ops, t.old.Handle); err != nil {
			return fmt.Errorf("the destination exists: %w", err)
		}
	}
	weight := int64(min(2*n.Attr.Size+nfs.PageSize, largeFileMemory))
	if err := j.memory.Acquire(ctx, weight); err != nil {
		return err
	}
	defer j.memory.Release(weight)
	source, err := engine.Open(ctx, j.from.Ops, n.Entry)
	if err != nil {
		return err
	}
	defer source.Close(ctx)

	file, set := nfs.NewFile{Mode: n.Attr.Mode & permissions, Umask: j.Umask}, nfs.SetAttr{}
	var finish func(made nfs.Entry) error
	switch xattrs := j.xattrsOf(ctx, n); {
	case j.Archive && len(xattrs) == 0 && isOurs(&n.Attr) && n.Attr.Mode&^permissions == 0: // Its attributes can go with its data.
		file.Mode, set = private, modeAndTimes(&n.Attr)
		finish = func(made nfs.Entry) error { _, err := j.keepOwner(ctx, &n.Attr, made); return err }
	case j.Archive:
		file.Mode = private
		finish = func(made nfs.Entry) error { return j.preserve(ctx, n, made, xattrs) }
	case overwrites:
		file.Mode = private
		finish = func(made nfs.Entry) error { return j.inherit(ctx, t.old, made) }
	}
	return j.to.replace(ctx, t.Name, func(part nfs.Name) (nfs.Handle, error) {
		made, err := j.fill(ctx, n, source, part, file, set)
		if err == nil && finish != nil {
			err = finish(made)
		}
		return made.Handle, err
	})
}

// fill makes a file with the source's data, durably.
func (j job) fill(ctx context.Context, n *engine.Node, source engine.Source, name nfs.Name, file nfs.NewFile, set nfs.SetAttr) (nfs.Entry, error) {
	sameSite, sparse := j.from == j.to, engine.IsSparse(&n.Attr)
	if n.Attr.Size < engine.SmallFile && j.to.Remote && !sameSite && !sparse {
		data := make([]byte, n.Attr.Size+1)
		// The buffer is left to the collector, so a late reply can do no harm.
		if size, err := source.ReadInto(ctx, data, 0); err != nil {
			return nfs.Entry{}, err
		} else if size < len(data) {
			j.Bytes.Add(int64(size))
			return engine.WriteAll(ctx, j.to.Ops, name, file, nfs.Content{Data: data[:size], Set: set})
		}
	}
	created, err := engine.Create(ctx, j.to.Ops, name, file)
	if err != nil {
		return nfs.Entry{}, fmt.Errorf("making the copy: %w", err)
	}
	err = engine.Copy{
		From: source, To: created.File, MaxWrite: j.to.Ops.Limits().MaxWrite, SameServer: sameSite, Sparse: sparse, Set: set,
		Moved: func(n int64) { j.Bytes.Add(n) },
	}.Run(ctx)
	return created.Entry, cmp.Or(err, created.File.Close(ctx))
}
