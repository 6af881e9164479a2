package disk

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/buf"
	"rdmafs/internal/sys/wait"
)

const (
	// maxQueued bounds the memory that waits for the disk. What would pass it is not kept, unless the cache is being warmed.
	maxQueued = 32 << 20
	// stuckAfter is how long anyone waits for a disk that takes nothing.
	stuckAfter = 2 * time.Second
	// spareShare of the filesystem is left free.
	spareShare = 20
)

var errFull = errors.New("its disk is full")

type queue struct {
	// warming is pending while someone has lately asked that all be kept.
	warming deadline

	mu      sync.Mutex
	changed wait.Cond
	waiting []run
	bytes   int
	// writing says that a goroutine is at work on waiting.
	writing, closed bool
}

// run is some blocks of a file, from a multiple of BlockSize.
type run struct {
	key    Key
	offset int64
	data   buf.Span
}

// Warm has all that is read in the next moments kept, even if readers must wait for the disk or older data must go.
func (c *Cache) Warm() { c.queue.warming.set(time.Second) }

// Admits decides whether so many bytes, which are about to be read from the server, are to be kept.
func (c *Cache) Admits(length int) bool {
	full := c.counters.DiskBytes.Load() == c.ring
	return !c.gone.Load() && !c.writesRest.pending() && (c.queue.warming.pending() || c.admission.admit(int64(length), full))
}

// Write keeps whole blocks, or those that end a file, in the background. It takes a reference, and nobody may change the data.
func (c *Cache) Write(key Key, offset int64, data buf.Span) {
	q, cost := &c.queue, max(data.BufferSize(), data.Len())
	q.mu.Lock()
	defer q.mu.Unlock()
	for warming := q.warming.pending(); q.bytes+cost > maxQueued; {
		if !warming || c.writesRest.pending() || !c.awaitProgressLocked() {
			return
		}
	}
	if q.closed {
		return
	}
	if q.waiting, q.bytes = append(q.waiting, run{key, offset, data.Retain()}), q.bytes+cost; !q.writing {
		q.writing = true
		go c.drain()
	}
}

func (c *Cache) awaitProgressLocked() bool {
	patience, cancel := context.WithTimeout(context.Background(), stuckAfter)
	defer cancel()
	if c.queue.changed.Wait(patience, &c.queue.mu) != nil {
		c.complain(errors.New("the disk is slow"))
		c.writesRest.set(rest)
		return false
	}
	return true
}

func (c *Cache) drain() {
	q := &c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) > 0 {
		n, bytes := 0, 0
		for ; n < len(q.waiting) && bytes < buf.MaxSize; n++ {
			bytes += max(q.waiting[n].data.BufferSize(), q.waiting[n].data.Len())
		}
		runs := q.waiting[:n]
		q.waiting = q.waiting[n:]
		q.mu.Unlock()
		if err := c.store(runs); err != nil {
			c.complain(err)
			c.writesRest.set(rest)
		}
		for _, r := range runs {
			r.data.Release()
		}
		q.mu.Lock()
		q.bytes -= bytes
		q.changed.Broadcast()
	}
	q.waiting, q.writing = nil, false
}

func (c *Cache) store(runs []run) error {
	if c.writesRest.pending() || !c.exists() {
		return nil
	}
	if err := awaitLock(c.index, unix.LOCK_EX); err != nil {
		return err
	}
	defer flock(c.index, unix.LOCK_UN) //nolint:errcheck // It cannot fail.
	head, err := c.head()
	if free, total, _ := room(c.data); err == nil && head < c.ring && free < min(total/spareShare, c.ring) {
		err = errFull
	}
	for _, r := range runs {
		for at := 0; at < r.data.Len() && err == nil; at += BlockSize {
			head, err = c.storeBlock(&r.key, (r.offset+int64(at))/BlockSize, r.data.Bytes[at:min(at+BlockSize, r.data.Len())], head)
		}
	}
	c.noteHead(head)
	return err
}

// storeBlock returns the new head. That moves first, so that a reader knows what has been overwritten from what is damaged.
func (c *Cache) storeBlock(key *Key, block int64, data []byte, head int64) (int64, error) {
	var b bucket
	if _, err := c.index.ReadAt(b[:], c.bucketAt(key, block)); exceptEOF(err) != nil {
		return head, err
	}
	slot, old, found := b.find(tagOf(key, block), head)
	if found && c.holds(old, head) {
		return head, nil
	}
	position, length := head, int64(recordHeader+len(data))
	if left := c.ring - position%c.ring; left < length {
		position += left
	}
	next := position + length
	if _, err := c.index.WriteAt(order.AppendUint64(nil, uint64(next)), headOffset); err != nil {
		return head, err
	}
	c.counters.DiskEvictedBytes.Add(max(0, next-max(head, c.ring)))
	n, err := unix.Pwritev(int(c.data.Fd()), [][]byte{encodeRecordHeader(key, block, data), data}, position%c.ring)
	if err == nil && int64(n) < length {
		err = errFull
	}
	if err == nil {
		_, err = c.index.WriteAt(encodeSlot(tagOf(key, block), position), c.bucketAt(key, block)+int64(slot))
	}
	return next, err
}

// Close writes what is queued, for as long as the disk takes it.
func (c *Cache) Close() {
	q := &c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.closed = true; q.writing; {
		if !c.awaitProgressLocked() {
			return // Its descriptors are still in use.
		}
	}
	if c.overdue.Load() == 0 {
		c.closeFiles()
	}
}
