package openfile

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"rdmafs/internal/filedata"
	"rdmafs/internal/filedata/budget"
	"rdmafs/internal/mountfs/attr"
	"rdmafs/internal/mountfs/filelock"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/mountfs/prefetch/readahead"
	"rdmafs/internal/mountfs/prefetch/sweep"
	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/wait"
	"rdmafs/internal/vfs"
)

// Content is a regular file while it is open here. It implements inode.Content.
type Content struct {
	files   *Files
	inode   *inode.Inode
	queue   *filedata.Queue
	reserve *budget.Reserve
	ahead   *readahead.Reader
	sweep   *sweep.Reader
	locks   *filelock.Table
	// creation is nil unless one of the opens has made the file.
	creation atomic.Pointer[creation]
	// unread holds the attributes from before an open fetched the data, until a program reads it or sets them.
	unread atomic.Pointer[nfs.Attr]
	// lastWritten is when this mount last changed the data.
	lastWritten moment.Latest
	// relyingOnPages counts the readers whose data only the kernel has, and whose opens the server does not know.
	relyingOnPages atomic.Int32
	// dropQueued is nil until DropData is called. It is closed once the latest call has queued its invalidation of the pages.
	dropQueued atomic.Pointer[chan struct{}]
	// closed is closed once the last file is, and the silly name is gone.
	closed chan struct{}

	// references counts the files that have not finished closing. The inode's shard of Files guards it.
	references int
	// silly changes under renaming. While the last close removes it, removal is not nil, and is closed when that is over.
	renaming *semaphore.Weighted
	silly    atomic.Pointer[sillyName]
	removal  atomic.Pointer[chan struct{}]

	mu      sync.Mutex
	changed wait.Cond
	// held lists the files that have not been released. closing counts those that have, and are not yet closed on the server.
	held    []*File
	closing int
	// arriving has the ranges of the writes whose data is not yet in the queue.
	arriving []byteRange
	reads    readLog
	// overtakenWrites counts those that a read has overtaken.
	overtakenWrites atomic.Uint32
}

func (c *Content) with(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	work()
}

// contentOf returns nil unless the file is open here.
func contentOf(n *inode.Inode) *Content {
	c, _ := n.Content().(*Content)
	return c
}

// referenceIf returns a file's content with a new reference, if it has one that suits.
func (fs *Files) referenceIf(n *inode.Inode, suits func(*Content) bool) (found *Content) {
	fs.withShardOf(n, func(*fileShard) {
		if c := contentOf(n); c != nil && suits(c) {
			found = c
			c.references++
		}
	})
	return found
}

// reference returns a file's content with a new reference, and makes it if need be.
func (fs *Files) reference(n *inode.Inode) (c *Content) {
	fs.withShardOf(n, func(*fileShard) {
		if c = contentOf(n); c == nil {
			c = &Content{files: fs, inode: n, ahead: readahead.New(&fs.reading), closed: make(chan struct{}), renaming: semaphore.NewWeighted(1)}
			c.sweep = fs.sweeps.Open(n.ID, &n.Kernel)
			c.reserve = fs.Sources.Memory.ReserveOf(n.Stat().FSID)
			c.queue = filedata.New(&fs.writing, c.reserve, c.noteLoss)
			c.locks = filelock.New(&fs.locking, func(ctx context.Context) error { return c.queue.Flush(ctx, filedata.Committed) })
			n.TryReference()
			n.SetContent(c)
			fs.open.Put(c, c)
			fs.mount.Counters.OpenFiles.Inc()
		}
		c.references++
	})
	return c
}

// unreference ends the content with its last reference. If it has a silly name, the removal of that takes the reference over.
func (c *Content) unreference() {
	fs, ended := c.files, false
	fs.withShardOf(c.inode, func(*fileShard) {
		if c.references == 1 && c.silly.Load() != nil {
			c.removal.Store(new(make(chan struct{})))
			fs.mount.Workers.Go(c.removeSillyName)
		} else if c.references--; c.references == 0 {
			c.inode.SetContent(nil)
			ended = true
		}
	})
	if !ended {
		return
	}
	if untold := c.queue.Close(); untold {
		fs.noteUntoldLoss(c.name())
	}
	fs.open.Delete(c)
	fs.mount.Counters.OpenFiles.Add(-1)
	c.inode.Release(1)
	close(c.closed)
}

// name is for messages.
func (c *Content) name() string { return cmp.Or(c.inode.Path(), "(a file without a name)") }

// noteLoss follows a failed write, of which the kernel's pages still have the data.
func (c *Content) noteLoss(err error, first bool) {
	if m := c.files.mount; first && m.Life.Err() == nil {
		m.Log.Errorf("data written to %q did not reach the server: %v", c.name(), err)
		if tell := c.files.TellLoss.Load(); tell != nil {
			(*tell)(c.name(), err)
		}
	}
	c.inode.Doubt()
	c.DropData()
}

// Await implements inode.Content.
func (c *Content) Await(ctx context.Context, need inode.Need) error {
	if removal := c.removal.Load(); removal != nil {
		if err := wait.For(ctx, *removal); err != nil {
			return err
		}
	}
	switch need {
	case inode.NeedAttributes:
		return c.queue.Flush(ctx, filedata.Attributes)
	case inode.NeedWritten: // stat(2) is too frequent to drop the pages of any file but one that may hide data.
		if err := c.queue.Flush(ctx, filedata.Written); err != nil || !c.mayHideData(c.inode.Stat().Attr) {
			return err
		}
		fallthrough
	case inode.NeedPublished:
		if c.inode.Kernel.Mappable() {
			if err := c.inode.Kernel.DropPages(ctx); err != nil {
				return err
			}
		}
	}
	return c.queue.Flush(ctx, filedata.Committed)
}

// mayHideData reports whether a file that takes no space on the server could have data in a mapping.
// tar and others take such a file for one hole, and read none of it.
func (c *Content) mayHideData(a nfs.Attr) bool {
	return a.Used == 0 && a.Size > 0 && c.inode.Kernel.Mappable()
}

// UnsafeEnd implements inode.Content.
func (c *Content) UnsafeEnd() uint64 { return c.queue.End() }

// Overlay implements inode.Content.
func (c *Content) Overlay(s vfs.Stat) vfs.Stat {
	end, deferred := c.queue.End(), c.queue.Deferred()
	// The times have yet to move, the link count is moving, or the kernel may have pages that the server lacks.
	if end > 0 || deferred != nil || c.removal.Load() != nil || c.mayHideData(s.Attr) {
		s.Fresh = 0
	}
	s.Size = max(s.Size, end)
	if before := c.unread.Load(); before != nil && before.Mtime == s.Mtime {
		s.Atime = before.Atime
	}
	if deferred != nil {
		attr.Apply(&s.Attr, *deferred)
	}
	if c.silly.Load() != nil && s.Links > 0 {
		s.Links--
	}
	return s
}

// DropData implements inode.Content. The kernel's pages may be all that is left of a file that another client has removed,
// so they go only once the server keeps the file for the readers that rely on them.
func (c *Content) DropData() {
	c.ahead.Invalidate()
	kernel, m := &c.inode.Kernel, c.files.mount
	queued := make(chan struct{})
	c.dropQueued.Store(&queued)
	if c.relyingOnPages.Load() == 0 {
		kernel.Invalidate()
		close(queued)
		return
	}
	kernel.InvalidateAtNextOpen()
	m.Workers.Go(func() {
		defer close(queued)
		if !nfs.IsGone(c.keepForReaders(m.Life)) {
			kernel.Invalidate()
		}
	})
}

// awaitDrops comes before attributes go to the kernel, which ignores them if an invalidation overtakes the reply.
// A reader would then get the outdated pages that are still there.
func (c *Content) awaitDrops(ctx context.Context) {
	if queued := c.dropQueued.Load(); queued != nil {
		_ = wait.For(ctx, *queued) // Whoever has left reads nothing.
	}
	c.inode.Kernel.AwaitDrops(ctx)
}

// DoubtData implements inode.Content. The kernel drops its pages by itself, when it sees the new mtime. It ignores
// a reply that another call has overtaken, though, and then reads them once more, which noac must not allow.
func (c *Content) DoubtData() {
	if lifetime := c.files.mount.Settings().FileAttributes.Min; lifetime > 0 {
		c.ahead.Doubt(lifetime)
	} else {
		c.DropData()
	}
}

// Size implements pagecache.File.
func (c *Content) Size() uint64 { return c.inode.Size() }

// InvalidateReadAhead implements pagecache.File.
func (c *Content) InvalidateReadAhead() { c.ahead.Invalidate() }

// AnnounceGrowth gives the kernel a size that it has not seen, if the file is open.
func AnnounceGrowth(ctx context.Context, n *inode.Inode) {
	if c := contentOf(n); c != nil {
		n.Kernel.AnnounceGrowth(ctx, c)
	}
}

func (c *Content) heldFiles() (files []*File) {
	c.with(func() { files = slices.Clone(c.held) })
	return files
}

// staysOpen reports whether a program has the file open. If none has, it waits for the closing to finish.
func (c *Content) staysOpen(ctx context.Context) (bool, error) {
	wait.Announce(ctx)
	lag, cancel := context.WithTimeout(ctx, filelock.ReleaseLag)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.held) > 0 {
		if slices.ContainsFunc(c.held, func(f *File) bool { return !f.opening.MayBeClosed() }) || c.changed.Wait(lag, &c.mu) != nil {
			return true, nil
		}
	}
	for c.closing > 0 {
		if err := c.changed.Wait(ctx, &c.mu); err != nil {
			return false, err
		}
	}
	return len(c.held) > 0, nil
}

// awaitClosed returns at once if a program has the file open.
func (c *Content) awaitClosed(ctx context.Context) (err error) {
	c.with(func() {
		for err == nil && len(c.held) == 0 && c.closing > 0 {
			err = c.changed.Wait(ctx, &c.mu)
		}
	})
	return cmp.Or(err, c.Await(ctx, inode.NeedAttributes)) // Its silly name may be left to remove.
}
