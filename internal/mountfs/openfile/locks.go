package openfile

import (
	"context"

	"rdmafs/internal/mountfs/attr"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/mountfs/namespace"
	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// Lock takes or converts a lock. If another is in the way it fails with EAGAIN, or if interrupt is not nil waits until that
// is closed. It then drops what is cached of the file, unless that is proven right, and of its names, if the holder may have removed one.
func (f *File) Lock(ctx context.Context, lock vfs.Lock, interrupt <-chan struct{}) error {
	c, n := f.content, f.inode
	if err := c.Await(ctx, inode.NeedPublished); err != nil { // The new lock may be weaker than one that it replaces.
		return err
	}
	err := c.locks.Lock(ctx, &f.opening, lock, interrupt)
	links := n.Names.All()
	if err != nil {
		if nfs.IsGone(err) {
			namespace.Distrust(ctx, n, links, true)
		}
		return n.CheckStale(err)
	}
	f.noteUse()
	n.Doubt()
	// The lock is held whatever this says. After a failure the attributes stay in doubt, and the pages are dropped.
	err = n.Revalidate(ctx, f.who)
	namespace.Distrust(ctx, n, links, err != nil)
	n.Kernel.AnnounceGrowth(ctx, c)
	_, proven := n.Kernel.Version()
	n.With(func(s *attr.State) {
		if proven = proven && n.UnsafeEnd() == 0 && s.ProvesData(n.Mount.ChangeCounts(&s.Attr)); !proven {
			s.NoteNoData()
		}
	})
	if proven {
		return nil
	}
	n.Kernel.Changed()
	c.ahead.Invalidate()
	if version, _ := n.Kernel.Version(); n.Kernel.DropPages(ctx) == nil {
		n.Kernel.Cached(version)
	}
	return nil
}

// Unlock releases a range of an owner's, once what was written under it is safe.
func (f *File) Unlock(ctx context.Context, lock vfs.Lock) error {
	if !f.content.locks.Holds(lock.Owner) {
		return nil
	}
	if err := f.content.Await(ctx, inode.NeedPublished); err != nil {
		return err
	}
	return f.content.locks.Unlock(ctx, &f.opening, lock)
}

// TestLock returns a lock that stands in the way of the given one, or nil.
func (f *File) TestLock(ctx context.Context, lock vfs.Lock) (*vfs.Lock, error) {
	return f.content.locks.Test(ctx, &f.opening, lock)
}

// ReleaseLocks releases an owner's locks, as any close by it does. If ctx ends first, that goes on in the background.
func (f *File) ReleaseLocks(ctx context.Context, owner vfs.LockOwner) error {
	return f.content.locks.ReleaseOwner(ctx, owner)
}
