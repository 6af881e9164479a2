package python

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"syscall"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

var errSameFile = fmt.Errorf("the source and the destination are the same file: %w", syscall.EINVAL)

func (r *running) copy(at tree.Location, op *operation) (result, error) {
	to, err := r.locateOther(op)
	if err != nil {
		return result{}, err
	}
	return result{}, r.copyOne(at, to)
}

func (r *running) get(at tree.Location, op *operation) (result, error) {
	to, err := r.sites.LocateLocal(string(op.Other))
	if err != nil {
		return result{}, err
	}
	return result{}, r.copyOne(at, to)
}

func (r *running) put(at tree.Location, op *operation) (result, error) {
	from, err := r.sites.LocateLocal(string(op.Other))
	if err != nil {
		return result{}, err
	}
	return result{}, r.copyOne(from, at)
}

// copyOne is fsspec's cp_file: it makes the missing directories above the copy, and copies a directory without what it holds.
func (r *running) copyOne(from, to tree.Location) error {
	if to.ReadOnly {
		return syscall.EROFS
	}
	source, err := r.sharing(from).Find(r.ctx, from.Path, engine.FollowLink)
	if err != nil {
		return err
	}
	if source.Attr.Type == nfs.Directory {
		return r.makeAll(to, to.Path)
	}
	return r.withParents(to, true, func() error { return r.copier.CopyFile(r.ctx, from, source.Entry, to) })
}

// move renames, or between filesystems copies and then removes, as mv(1) does.
func (r *running) move(at tree.Location, op *operation) (result, error) {
	to, err := r.locateOther(op)
	if err != nil {
		return result{}, err
	}
	if err = r.renameTo(at, to); errors.Is(err, syscall.EXDEV) {
		err = r.moveByCopying(at, to)
	}
	return result{}, err
}

// mkdirLike makes the directory that a part of another is moved to, unless it is there. It lets in nobody whom that one keeps out.
func (r *running) mkdirLike(at tree.Location, op *operation) (result, error) {
	model, err := r.locateOther(op)
	if err != nil {
		return result{}, err
	}
	if p, err := at.Find(r.ctx, at.Path, engine.KeepLink); err == nil && p.Attr.Type == nfs.Directory {
		return result{}, nil
	}
	if err := r.makeAll(at, parentOf(at.Path)); err != nil {
		return result{}, err
	}
	var failure firstFailure
	copier := tree.Copier{Recursive: true, Archive: true, Umask: r.umask, Complain: failure.note}
	err = copier.CopyEmpty(r.ctx, model, at)
	return result{}, cmp.Or(err, failure.err)
}

// commit gives a transaction's file its name. With the flag x it replaces nothing.
func (r *running) commit(at tree.Location, op *operation) (result, error) {
	to, err := r.locateOther(op)
	if err != nil {
		return result{}, err
	}
	if to.Site != at.Site {
		return result{}, syscall.EXDEV
	}
	if op.has("x") {
		if err := r.linkTo(at, to); err != nil {
			return result{}, err
		}
		return result{}, r.removeAt(at, false)
	}
	return result{}, at.AtExisting(r.ctx, at.Path, engine.KeepLink, func(staged *engine.Place) error { return r.copier.Publish(r.ctx, staged, to) })
}

// moveByCopying removes the source only when all of its copy is durable and has its name, and keeps what has been written since.
func (r *running) moveByCopying(from, to tree.Location) error {
	source, err := from.Find(r.ctx, from.Path, engine.KeepLink)
	if err != nil {
		return err
	}
	if source.Name.Dir == "" {
		return syscall.EBUSY
	}
	// Two names of one server are two sites, so the destination may be the source, or what that links to.
	if old, err := to.Find(r.ctx, to.Path, engine.KeepLink); err == nil {
		followed, _ := from.Find(r.ctx, from.Path, engine.FollowLink)
		if from.IsSame(r.ctx, source.Entry, to.Site, old.Entry) || followed != nil && from.IsSame(r.ctx, followed.Entry, to.Site, old.Entry) {
			return errSameFile
		}
	}
	staged := to
	staged.Path = fmt.Sprintf("%s/.rdmafs-move-%016x", parentOf(to.Path), rand.Uint64())
	var failure firstFailure
	copier := tree.Copier{Recursive: true, Archive: true, Umask: r.umask, Complain: failure.note, Receipts: &tree.Receipts{}}
	err = copier.Copy(r.ctx, []tree.Location{from}, staged, false)
	if err = cmp.Or(err, failure.err, r.ctx.Err()); err == nil {
		err = r.renameTo(staged, to)
	}
	if err != nil {
		_ = r.removeAt(staged, true)
		return err
	}
	switch now, err := from.Find(r.ctx, from.Path, engine.KeepLink); {
	case err != nil:
		return err
	case now.Handle != source.Handle:
		return fmt.Errorf("the source was replaced while it was copied, and is kept: %w", syscall.EBUSY)
	}
	tree.Remover{Recursive: true, Only: copier.Receipts, Complain: failure.note}.Remove(r.ctx, []tree.Location{from})
	return failure.err
}

// firstFailure keeps the first of a tree's complaints.
type firstFailure struct {
	once sync.Once
	err  error
}

func (f *firstFailure) note(action, name string, err error) {
	f.once.Do(func() { f.err = fmt.Errorf("cannot %s %q: %w", action, name, err) })
}
