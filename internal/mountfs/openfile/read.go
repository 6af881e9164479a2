package openfile

import (
	"context"
	"errors"
	"syscall"

	"rdmafs/internal/buf"
	"rdmafs/internal/mountfs/sources"
	"rdmafs/internal/options"
	"rdmafs/internal/vfs"
)

// read is one READ of the kernel's.
type read struct {
	*File
	offset uint64
	length int
	// size is the file's, and expected how much of the range that leaves.
	size     uint64
	expected int
	direct   bool
}

// source appends all of a read to data, or else nothing.
type source func(r read, ctx context.Context, data vfs.Data) (vfs.Data, error)

// readSources are tried in order. The last one always answers.
var readSources = []source{read.fromSnapshot, read.fromSweep, read.fromReadAhead, read.fromServer}

// Read returns up to length bytes, and fewer only at the end of the file. flags
// are the descriptor's: with O_DIRECT nothing that is cached is used.
func (f *File) Read(ctx context.Context, offset uint64, length int, flags int, room vfs.Data) (vfs.Data, error) {
	if length > buf.MaxSize {
		return nil, syscall.EINVAL
	}
	overtaken := f.content.overtakenWrites.Load()
	data, err := f.readOnce(ctx, offset, length, flags, room)
	if err == nil && f.content.overtakenWrites.Load() != overtaken { // Only once, or busy writers could starve it.
		data.Release()
		data, err = f.readOnce(ctx, offset, length, flags, room)
	}
	f.inode.Mount.Counters.BytesRead.Add(int64(data.Len()))
	return data, err
}

func (f *File) readOnce(ctx context.Context, offset uint64, length int, flags int, data vfs.Data) (_ vfs.Data, err error) {
	if err := f.content.admitRead(ctx, byteRange{offset, offset + uint64(length)}); err != nil {
		return nil, err
	}
	f.noteUse()
	if f.content.unread.Load() != nil {
		f.content.unread.Store(nil)
	}
	r := read{File: f, offset: offset, length: length, size: f.inode.Size(), direct: flags&syscall.O_DIRECT != 0}
	r.expected = int(min(uint64(length), r.size-min(r.size, offset)))
	for _, from := range readSources {
		if data, err = from(r, ctx, data); err != nil {
			return nil, err
		} else if len(data) > 0 {
			break
		}
	}
	if err := f.content.checkImmutable(); err != nil {
		data.Release()
		return nil, err
	}
	if !r.direct && data.Len() < r.expected { // The kernel takes a short read for the end, though no attributes may ever show that size.
		f.inode.Kernel.DoubtSize()
	}
	if !r.direct && offset+uint64(length) >= r.size {
		f.inode.Kernel.ReadToEnd(f.version)
	}
	return data, nil
}

func (r read) mayUseCache() bool { return !r.direct && r.expected > 0 }

func (r read) fromSnapshot(_ context.Context, data vfs.Data) (vfs.Data, error) {
	if r.mayUseCache() {
		if span, found := r.small.read(r.offset, r.expected, func(s *sources.Snapshot) bool { return s.IsCurrent(r.inode) }); found {
			return append(data, span), nil
		}
	}
	return data, nil
}

func (r read) fromSweep(ctx context.Context, data vfs.Data) (vfs.Data, error) {
	if !r.mayUseCache() || r.inode.Mount.Settings().Prefetch == options.PrefetchSequential || sources.IsSmall(r.inode) {
		return data, nil
	}
	return r.content.sweep.Read(ctx, (*swept)(r.File), r.offset, r.expected, data)
}

func (r read) fromReadAhead(ctx context.Context, data vfs.Data) (vfs.Data, error) {
	if !r.mayUseCache() {
		return data, nil
	}
	return r.content.ahead.Read(ctx, &r.opening, r.offset, r.expected, r.size, data)
}

// fromServer asks the disk cache or the server, and lays the data that is not yet safe there over the answer.
func (r read) fromServer(ctx context.Context, data vfs.Data) (vfs.Data, error) {
	c := r.content
	into, err := c.files.Sources.Memory.ForReading(ctx, r.length, c.reserve)
	if err != nil {
		return data, err
	}
	defer into.Release()
	ours := c.queue.Overlay(r.offset, r.length)
	defer ours.Release()
	got, wanted := r.length, sources.Range{Offset: r.offset, Into: into, Expected: r.expected, Enough: r.length}
	switch {
	case ours.Covered == r.length:
	case r.direct || ours.End > 0:
		got, err = r.opening.ReadFromServer(ctx, wanted)
	default:
		got, err = c.files.Sources.Disk.Fill(ctx, r.inode, wanted, &r.opening)
	}
	if err != nil {
		return r.afterRefusal(err, data)
	}
	if reach := int(min(uint64(r.length), ours.End-min(ours.End, r.offset))); reach > got {
		clear(into.Bytes[got:reach])
		got = reach
	}
	ours.CopyTo(into.Bytes)
	return append(data, into.Slice(0, got).Retain()), nil
}

// afterRefusal answers a read that the server has refused only because it did not know of the open.
// The kernel may read one open's pages through another, so the snapshot of any will do.
func (r read) afterRefusal(refusal error, data vfs.Data) (vfs.Data, error) {
	c := r.content
	if !errors.Is(refusal, syscall.ESTALE) && !errors.Is(refusal, syscall.EACCES) {
		return data, refusal
	}
	hasSameData := func(s *sources.Snapshot) bool { return s.FitsAttributes(r.inode) && s.Sent > c.lastWritten.Get() }
	for _, f := range c.heldFiles() {
		if span, found := f.small.read(r.offset, r.length, hasSameData); found {
			return append(data, span), nil
		}
	}
	if r.expected == 0 && c.HasStatelessReader() {
		return append(data, buf.Span{}), nil
	}
	return data, refusal
}

// checkImmutable refuses a read whose bytes could be mixed with older ones that the kernel has kept.
func (c *Content) checkImmutable() error {
	if !c.inode.Rewritten.Load() {
		return nil
	}
	c.files.warnRewritten.Do(func() {
		c.files.mount.Log.Warnf("%q has changed on the server, though the mount is immutable: unmount and mount again to read it", c.inode.Path())
	})
	return syscall.ESTALE
}
