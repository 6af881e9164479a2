package cache

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/lockset"
	"rdmafs/internal/vfs"
)

// A lock that another client holds is polled for: no version promises to call back (RFC 8881 §9.6).
const (
	firstLockPoll = 5 * time.Millisecond
	lastLockPoll  = 500 * time.Millisecond
)

// lockState is the locks that this mount holds on a file. content.mu guards it.
type lockState struct {
	locks lockset.Set
	// holders lacks those whose locks are being released, because the kernel reuses their IDs.
	holders map[vfs.LockOwner]*holder
	// releasing counts those, and locking says that a call is changing the locks.
	releasing int
	locking   bool
}

// holder is a lock owner as the server knows it. It keeps open the File that it first locked through.
type holder struct {
	id   nfs.LockOwner
	file *file
	// latest is the File whose release ends the locks. The kernel may give a closed file's
	// ID to a new one before it reports that release.
	latest *file
	pid    uint32
}

func lockOnServer(l vfs.Lock, owner nfs.LockOwner) nfs.Lock {
	return nfs.Lock{Owner: owner, Range: nfs.Range{First: l.First, Last: l.Last}, Exclusive: l.Exclusive}
}

// ownerID returns the server's name for an owner, or a new one. The caller holds c.mu.
func (c *content) ownerID(owner vfs.LockOwner) nfs.LockOwner {
	if h := c.holders[owner]; h != nil {
		return h.id
	}
	return nfs.LockOwner(c.fs.lastLockOwner.Add(1))
}

// withLocks runs change, which may make calls, while no other change to the file's locks does.
func (c *content) withLocks(ctx context.Context, change func() error) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.locking {
		if err := c.wait(ctx); err != nil {
			return err
		}
	}
	c.locking = true
	defer func() {
		c.locking = false
		c.wake()
	}()
	unlocked(&c.mu, func() { err = change() })
	return err
}

// Lock takes or converts a lock. If another is in the way it fails with EAGAIN, or if
// interrupt is not nil waits until that is closed. It then drops what is cached of the file.
func (f *file) Lock(ctx context.Context, lock vfs.Lock, interrupt <-chan struct{}) error {
	if err := f.publish(ctx); err != nil { // The new lock may be weaker than one that it replaces.
		return err
	}
	var waited time.Duration
	for pause := firstLockPoll; ; pause = min(2*pause, lastLockPoll) {
		released, err := f.tryLock(ctx, lock)
		if err == nil {
			f.dropCached(ctx)
		}
		if !errors.Is(err, syscall.EAGAIN) {
			return err
		}
		// The kernel reports the close that ends a flock lock only after close(2) has returned.
		if interrupt == nil && (!lock.Owner.Flock || waited >= releaseLag) {
			return err
		}
		// As flock(2) does, or two that share a lock and both want it alone would wait for ever.
		if interrupt != nil && lock.Owner.Flock {
			if err := f.Unlock(ctx, lock); err != nil {
				return err
			}
		}
		waited += pause
		select {
		case <-released:
		case <-time.After(pause/2 + rand.N(pause)):
		case <-interrupt:
			return syscall.EINTR
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tryLock returns a channel that is closed when a lock of this mount's that is in the way may have gone.
func (f *file) tryLock(ctx context.Context, lock vfs.Lock) (released <-chan struct{}, err error) {
	locked(&f.mu, func() {
		for err == nil && (f.releasing > 0 || f.locking) {
			err = f.wait(ctx)
		}
		if err == nil && f.locks.Conflict(lockOnServer(lock, f.ownerID(lock.Owner))) != nil {
			released, err = f.nextChange(), syscall.EAGAIN
		}
	})
	if err != nil {
		return released, err
	}
	return nil, f.withLocks(ctx, func() error {
		var wanted nfs.Lock
		locked(&f.mu, func() {
			wanted = lockOnServer(lock, f.ownerID(lock.Owner))
			if h := f.holders[lock.Owner]; h != nil {
				h.latest = f
			}
		})
		if err := f.remote.Lock(ctx, wanted); err != nil {
			return f.fs.checkStale(f.node, err)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.locks.Put(wanted)
		if f.holders[lock.Owner] == nil {
			put(&f.holders, lock.Owner, &holder{id: wanted.Owner, file: f.use(), latest: f, pid: lock.PID})
		}
		return nil
	})
}

// dropCached does not trust the attributes to show a change: two can fall within one tick of the server's clock.
func (f *file) dropCached(ctx context.Context) {
	fs := f.fs
	locked(&fs.mu, func() {
		fs.doubt(f.node)
		f.node.pagesEpoch++
	})
	f.epoch.Add(1)
	_ = fs.revalidate(ctx, f.who, f.node) // The lock is held whatever this says, and the doubt stays.
	if kernel := fs.notices.attached(); kernel != nil {
		kernel.DropData(f.node.id)
	}
}

// Unlock releases a range of an owner's, once what was written under it is safe.
func (f *file) Unlock(ctx context.Context, lock vfs.Lock) error {
	var held bool
	locked(&f.mu, func() { held = f.holders[lock.Owner] != nil })
	if !held {
		return nil
	}
	if err := f.publish(ctx); err != nil {
		return err
	}
	return f.withLocks(ctx, func() error {
		var h *holder
		locked(&f.mu, func() { h = f.holders[lock.Owner] })
		if h == nil {
			return nil
		}
		span := nfs.Range{First: lock.First, Last: lock.Last}
		if err := f.remote.Unlock(ctx, h.id, span); err != nil && !isGone(err) {
			return err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.locks.Cut(h.id, span); !f.locks.Holds(h.id) && f.holders[lock.Owner] == h {
			delete(f.holders, lock.Owner)
			h.file.done()
		}
		return nil
	})
}

// TestLock returns a lock that stands in the way of the given one, or nil.
func (f *file) TestLock(ctx context.Context, lock vfs.Lock) (*vfs.Lock, error) {
	var wanted nfs.Lock
	var conflict *nfs.Lock
	var pid uint32
	locked(&f.mu, func() {
		wanted = lockOnServer(lock, f.ownerID(lock.Owner))
		conflict = f.locks.Conflict(wanted)
		for _, h := range f.holders {
			if conflict != nil && h.id == conflict.Owner {
				pid = h.pid
			}
		}
	})
	if conflict == nil {
		var err error
		if conflict, err = f.remote.TestLock(ctx, wanted); conflict == nil {
			return nil, err
		}
	}
	return &vfs.Lock{First: conflict.Range.First, Last: conflict.Range.Last, Exclusive: conflict.Exclusive, PID: pid}, nil
}

// ReleaseLocks releases an owner's locks, as any close by it does. If ctx ends first, that goes on in the background.
func (f *file) ReleaseLocks(ctx context.Context, owner vfs.LockOwner) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.holders[owner] == nil {
		return nil
	}
	f.release(owner)
	for f.releasing > 0 {
		if err := f.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// release starts releasing an owner's locks. The caller holds c.mu.
func (c *content) release(owner vfs.LockOwner) {
	h, life := c.holders[owner], c.fs.life
	delete(c.holders, owner)
	c.releasing++
	everything := nfs.Range{Last: nfs.ToEnd}
	c.fs.workers.Go(func() {
		defer h.file.done()
		err := c.flush(life, committed)
		if err == nil {
			err = c.withLocks(life, func() error { return h.file.remote.Unlock(life, h.id, everything) })
		}
		if err != nil && !isGone(err) && life.Err() == nil {
			c.fs.log.Warnf("a lock may be left on the server: %v", err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.locks.Cut(h.id, everything)
		c.releasing--
		c.wake()
	})
}
