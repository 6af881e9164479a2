package tree

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// Move is Copy for mv. It renames what it can. Any other source is copied as by cp -a, and is removed when all the copies are durable,
// unless a part of it has failed. Even then, only those names go that still stand for what was copied.
func (c *Copier) Move(ctx context.Context, sources []Location, to Location, several bool) error {
	c.Recursive, c.Archive, c.moving, c.Receipts = true, true, true, &Receipts{}
	o, err := c.copyOperands(ctx, sources, to, several)
	if err != nil || ctx.Err() != nil {
		return err
	}
	var copied []Location
	for _, j := range o.moved {
		if !j.failed.Load() {
			copied = append(copied, j.from)
		}
	}
	Remover{Recursive: true, Complain: c.Complain, Journal: &c.Journal, Only: c.Receipts}.Remove(ctx, copied)
	return nil
}

// tryRename reports whether mv is done with an operand. If not, the operand is to be copied.
func (o *operands) tryRename(ctx context.Context, j job, n *engine.Node, place *engine.Place) (done bool, err error) {
	if o.NoClobber && place.Exists() {
		return true, nil
	}
	source, err := Remover{Recursive: true}.find(ctx, j.from)
	if err != nil {
		return true, err
	}
	t := o.targetAt(ctx, place)
	if err := j.examine(ctx, n, &t); err != nil {
		return true, err
	}
	if place.Name.Dir == "" {
		return true, errDots
	}
	if place.Exists() && j.isSameName(ctx, source.Name, place.Name) {
		return true, errSameFile
	}
	if place.Attr.Type == nfs.Directory {
		if empty, err := j.to.isEmpty(ctx, place.Handle); err != nil {
			return true, err
		} else if !empty && j.from.Site != j.to.Site {
			return true, fmt.Errorf("the destination exists; to finish an interrupted move, use sync and then rm -r: %w", syscall.ENOTEMPTY)
		} else if !empty {
			return true, fmt.Errorf("the destination exists: %w", syscall.ENOTEMPTY)
		}
	}
	if err := j.rename(ctx, source, place); errors.Is(err, syscall.EXDEV) {
		o.moved = append(o.moved, j)
		return false, nil
	} else if err != nil {
		return true, err
	}
	j.did(Renamed, n)
	o.directoryAt(ctx, source.Name.Dir) // The directory that it has left is synced too.
	return true, nil
}

// rename fails with EXDEV between exports or filesystems.
func (j job) rename(ctx context.Context, from, to *engine.Place) error {
	if j.from.Site != j.to.Site {
		return syscall.EXDEV
	}
	if !j.DryRun {
		return engine.Rename(ctx, j.to.Ops, from, to)
	}
	dir, err := j.to.Ops.GetAttr(ctx, nil, to.Name.Dir)
	if err == nil && dir.FSID != from.Attr.FSID {
		return syscall.EXDEV
	}
	return err
}
