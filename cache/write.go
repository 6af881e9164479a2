package cache

import (
	"context"
	"slices"
	"sort"
	"syscall"

	"rdmafs/internal/buf"
)

// growth is how much larger an extent's buffer becomes when writes outgrow it.
const growth = 16

// extentState is how far written data has come.
type extentState uint8

const (
	unsent extentState = iota
	sending
	// written data is on the server, which may yet lose it.
	written
	committing
	committed
)

// extent is a run of written bytes that is kept until it is safe. It lies within one
// block of the write size, so one WRITE carries it. content.mu guards it, and the
// bytes change only while it is unsent.
type extent struct {
	offset uint64
	data   buf.Span
	file   *file
	state  extentState
	// serial places it among the writes: it holds none that came earlier.
	serial uint64
	// setbacks counts how often a flush has had to start again on its range, because that was overwritten.
	setbacks int
	outcome
}

func (e *extent) end() uint64 { return e.offset + uint64(e.data.Len()) }

// Write takes data to send later. flags are the descriptor's: with O_SYNC, O_DSYNC or O_DIRECT
// it returns only when the data is safe, and with O_APPEND the data goes to the end of the file.
func (f *file) Write(ctx context.Context, offset uint64, data []byte, flags int) error {
	f.noteShown(offset + uint64(len(data)))
	err := f.write(ctx, offset, data, flags)
	if err != nil {
		f.failedDirectly.Store(flags&syscall.O_DIRECT != 0)
		f.failed.Store(true)
	}
	return err
}

func (f *file) write(ctx context.Context, offset uint64, data []byte, flags int) error {
	if flags&syscall.O_APPEND != 0 {
		if flags&syscall.O_DIRECT != 0 {
			f.awaitEarlierPieces(ctx, offset)
		}
		var err error
		if offset, err = f.appendOffset(ctx, offset); err != nil {
			return err
		}
	}
	if limit := f.fs.limits.MaxFileSize; offset > limit || uint64(len(data)) > limit-offset {
		return syscall.EFBIG
	}
	if err := f.earlierFailure(); err != nil {
		return err
	}
	f.fs.counters.BytesWritten.Add(int64(len(data)))
	blockSize := uint64(f.fs.limits.MaxWrite)
	for len(data) > 0 {
		n := min(len(data), int(blockSize-offset%blockSize))
		if err := f.writePiece(ctx, offset, data[:n]); err != nil {
			return err
		}
		offset, data = offset+uint64(n), data[n:]
	}
	if f.fs.settings.Load().Sync || flags&(syscall.O_DSYNC|syscall.O_DIRECT) != 0 {
		return f.Sync(ctx)
	}
	return nil
}

// awaitEarlierPieces keeps in order the pieces of a large asynchronous append, which the kernel sends all at once.
func (f *file) awaitEarlierPieces(ctx context.Context, offset uint64) {
	ctx, cancel := context.WithTimeout(ctx, idleLimit) // Another client may have truncated the file instead.
	defer cancel()
	f.mu.Lock()
	defer f.mu.Unlock()
	for {
		var size uint64
		locked(&f.fs.mu, func() { size = f.size() })
		if size >= offset || f.wait(ctx) != nil {
			return
		}
	}
}

// appendOffset returns the end of the file. The kernel appends at the size that it holds, without asking whether that is fresh.
func (f *file) appendOffset(ctx context.Context, kernels uint64) (uint64, error) {
	if f.end.Load() == 0 { // With data unsent, the end is ours.
		if _, err := f.attributes(ctx); err != nil {
			return 0, err
		}
	}
	fs := f.fs
	fs.mu.Lock()
	defer fs.mu.Unlock()
	end := f.size()
	if end != kernels {
		fs.outdateData(f.node)
	}
	return end, nil
}

// size returns the size of the file with what is not yet sent. The caller holds fs.mu.
func (c *content) size() uint64 { return max(c.node.attr.Size, c.end.Load()) }

func (f *file) earlierFailure() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.failureSince(f.toldWriter)
	f.toldWriter = f.failures
	return err
}

// writePiece takes data that lies within one block.
func (f *file) writePiece(ctx context.Context, offset uint64, data []byte) error {
	var spare buf.Span
	defer func() { spare.Release() }()
	f.mu.Lock()
	defer f.mu.Unlock()
	for {
		// A server may run overlapping calls in either order.
		if len(f.extents) >= maxExtents || slices.ContainsFunc(f.overlapping(offset, len(data)), isSending) {
			f.pump()
			if err := f.wait(ctx); err != nil {
				return err
			}
			continue
		}
		need := f.place(offset, data, &spare)
		if need == 0 {
			break
		}
		spare.Release()
		spare = buf.Span{}
		var err error
		if unlocked(&f.mu, func() { spare, err = f.fs.memory.forWriting(ctx, need) }); err != nil {
			return err
		}
	}
	end := offset + uint64(len(data))
	f.lastWriteEnd = end
	f.dropBlocks(func(b *block) bool { return b.offset < end && offset < b.end() })
	f.publishEnd()
	f.watchIdle()
	f.pump()
	return nil
}

func isSending(e *extent) bool { return e.state == sending }

// firstEndingAfter returns the index of the first extent that has a byte at or after offset.
func (w *writeState) firstEndingAfter(offset uint64) int {
	return sort.Search(len(w.extents), func(i int) bool { return w.extents[i].end() > offset })
}

func (w *writeState) overlapping(offset uint64, length int) []*extent {
	first := w.firstEndingAfter(offset)
	last := first
	for last < len(w.extents) && w.extents[last].offset < offset+uint64(length) {
		last++
	}
	return w.extents[first:last]
}

// place stores data and returns 0, or returns the size of the spare buffer that it needs to.
func (f *file) place(offset uint64, data []byte, spare *buf.Span) (need int) {
	blockSize := uint64(f.fs.limits.MaxWrite)
	e := f.extendable(offset)
	start := offset
	if e != nil {
		start = e.offset
	}
	length, room := int(offset-start)+len(data), int(blockSize-start%blockSize)
	switch {
	case e != nil && length <= cap(e.data.Bytes):
	case offset == f.lastWriteEnd && offset >= blockSize:
		need = room
	case e != nil:
		need = min(max(length, growth*cap(e.data.Bytes)), room)
	default:
		need = length
	}
	if need > cap(spare.Bytes) {
		return need
	}

	if e == nil {
		f.lastSerial++
		e = &extent{offset: offset, file: f.use(), serial: f.lastSerial}
		f.cut(e, offset, start+uint64(length))
		f.extents = slices.Insert(f.extents, f.firstEndingAfter(offset), e)
		f.unsent = append(f.unsent, e)
	} else if e.end() < start+uint64(length) {
		f.cut(e, e.end(), start+uint64(length))
	}
	if need > 0 {
		old := e.data
		e.data, *spare = spare.Slice(0, copy(spare.Bytes[:cap(spare.Bytes)], old.Bytes)), buf.Span{}
		old.Release()
	}
	if grown := length - e.data.Len(); grown > 0 {
		e.data = e.data.Slice(0, length)
		f.fs.counters.UnwrittenBytes.Add(int64(grown))
	}
	copy(e.data.Bytes[offset-start:], data)
	return 0
}

// extendable returns this File's unsent extent that holds offset or ends there, in the same block.
func (f *file) extendable(offset uint64) *extent {
	blockSize := uint64(f.fs.limits.MaxWrite)
	for _, e := range f.overlapping(max(offset, 1)-1, 2) {
		if e.state == unsent && e.file == f && e.offset <= offset && e.offset/blockSize == offset/blockSize {
			return e
		}
	}
	return nil
}

// cut removes a range from the extents, so that no older data is ever sent after newer. The
// extent that takes it over gets their lowest serial, for a flush that waits for those to wait for the new data.
func (c *content) cut(by *extent, from, to uint64) {
	for _, e := range slices.Clone(c.overlapping(from, int(to-from))) {
		by.serial, by.setbacks = min(by.serial, e.serial), max(by.setbacks, e.setbacks)
		if e.state != unsent && e.serial <= c.sendUpTo {
			by.setbacks = max(by.setbacks, e.setbacks+1)
		}
		at := c.firstEndingAfter(e.offset)
		var parts []*extent
		if e.offset < from {
			parts = append(parts, c.part(e, e.offset, from))
		}
		if to < e.end() {
			parts = append(parts, c.part(e, to, e.end()))
		}
		c.extents = slices.Replace(c.extents, at, at+1, parts...)
		if e.state == unsent {
			at = slices.Index(c.unsent, e)
			c.unsent = slices.Replace(c.unsent, at, at+1, parts...)
		}
		c.discard(e)
	}
}

// part returns a new extent for some of e's bytes. It cannot grow into the rest of their buffer.
func (c *content) part(e *extent, from, to uint64) *extent {
	part := *e
	part.offset, part.file = from, e.file.use()
	part.data = e.data.Slice(int(from-e.offset), int(to-e.offset)).Retain()
	part.data.Bytes = slices.Clip(part.data.Bytes)
	c.fs.counters.UnwrittenBytes.Add(int64(part.data.Len()))
	c.countWritten(&part, +1)
	return &part
}

// discard frees an extent that has been taken off the lists.
func (c *content) discard(e *extent) {
	c.countWritten(e, -1)
	c.fs.counters.UnwrittenBytes.Add(-int64(e.data.Len()))
	e.data.Release()
	e.file.done()
}

func (c *content) publishEnd() {
	if len(c.extents) == 0 {
		c.end.Store(0)
	} else {
		c.end.Store(c.extents[len(c.extents)-1].end())
	}
}
