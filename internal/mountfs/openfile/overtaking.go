package openfile

import (
	"context"
	"slices"

	"rdmafs/internal/vfs"
)

// The kernel puts a write's data in its pages before it sends the WRITE. It may drop those pages at any time, and would keep
// the older data that a READ of them brought. So a READ waits for a WRITE that has arrived, and a WRITE that a READ has
// overtaken on its way here has the pages dropped again. If that READ is still under way, it starts over.
//
// Such a READ can also be ahead of the WRITE in the kernel's own order, since the writer may wait for a locked page after it
// has filled the first ones. That READ comes from another thread, and after the previous WRITE, which FilledPages looks for.

// byteRange runs from start up to end.
type byteRange struct{ start, end uint64 }

func (r byteRange) overlaps(other byteRange) bool { return r.start < other.end && other.start < r.end }

// readLog remembers the latest reads of a file, each with its place in the kernel's order of requests.
type readLog struct {
	latest [8]loggedRead
	oldest int
	// forgotten is the last place among the reads that no longer fit.
	forgotten uint64
	// lastFill is the place of the latest write through the kernel's pages.
	lastFill uint64
	// reader is the thread that has made all reads since then, or severalThreads. It is 0 before the first.
	reader int
}

// severalThreads also stands for one whose id the kernel does not give.
const severalThreads = -1

type loggedRead struct {
	byteRange
	place uint64
}

func (l *readLog) add(read loggedRead, thread int) {
	if thread == 0 || l.reader != 0 && l.reader != thread {
		thread = severalThreads
	}
	l.reader = thread
	l.forgotten = max(l.forgotten, l.latest[l.oldest].place)
	l.latest[l.oldest], l.oldest = read, (l.oldest+1)%len(l.latest)
}

// hasAfter reports whether a read of the range may have come from a later place.
func (l *readLog) hasAfter(place uint64, written byteRange) bool {
	return l.forgotten > place || slices.ContainsFunc(l.latest[:], func(r loggedRead) bool { return r.place > place && r.overlaps(written) })
}

// admitRead holds a read back while a write to its range is not yet in the queue.
func (c *Content) admitRead(ctx context.Context, read byteRange) (err error) {
	c.with(func() {
		for err == nil && slices.ContainsFunc(c.arriving, read.overlaps) {
			err = c.changed.Wait(ctx, &c.mu)
		}
		c.reads.add(loggedRead{read, vfs.PlaceOf(ctx)}, vfs.CallerOf(ctx))
	})
	return err
}

// admitWrite runs enqueue, which puts a write in the queue and may have to wait for room.
func (c *Content) admitWrite(ctx context.Context, written byteRange, enqueue func() error) error {
	var overtaken bool
	c.with(func() {
		c.arriving, overtaken = append(c.arriving, written), c.reads.hasAfter(vfs.PlaceOf(ctx), written)
		if overtaken {
			c.overtakenWrites.Add(1)
		}
	})
	defer c.with(func() {
		at := slices.Index(c.arriving, written)
		c.arriving = slices.Delete(c.arriving, at, at+1)
		c.changed.Broadcast()
	})
	err := enqueue()
	if overtaken {
		c.DropData()
	}
	return err
}

// FilledPages implements vfs.File. It drops the pages if another thread may have had them read again while write(2) was filling them.
func (f *File) FilledPages(ctx context.Context, offset uint64, length int) {
	var reread bool
	f.content.with(func() {
		log := &f.content.reads
		reread = log.reader != 0 && log.reader != vfs.CallerOf(ctx) && log.hasAfter(log.lastFill, byteRange{offset, offset + uint64(length)})
		log.lastFill, log.reader = vfs.PlaceOf(ctx), 0
	})
	if reread {
		f.inode.Kernel.InvalidateRange(offset, length)
	}
}
