package cache

import (
	"context"
	"errors"
	"syscall"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

var errEmptyRead = errors.New("the server returned no data and no end of file")

// Read returns up to length bytes, and fewer only at the end of the file. flags
// are the descriptor's: with O_DIRECT nothing prefetched is used.
func (f *file) Read(ctx context.Context, offset uint64, length int, flags int) (vfs.Data, error) {
	if length > buf.MaxSize {
		return nil, syscall.EINVAL
	}
	f.noteUse()
	var size uint64
	locked(&f.fs.mu, func() { size = f.size() })
	expected := int(min(uint64(length), size-min(size, offset)))

	var data vfs.Data
	var err error
	if flags&syscall.O_DIRECT == 0 && expected > 0 {
		data, err = f.readPrefetched(ctx, offset, expected, size)
	}
	if len(data) == 0 && err == nil {
		data, err = f.readThrough(ctx, offset, length, expected)
	}
	f.fs.counters.BytesRead.Add(int64(data.Len()))
	return data, err
}

// readThrough asks the server, and lays the data that is not yet safe there over its answer.
func (f *file) readThrough(ctx context.Context, offset uint64, length, expected int) (vfs.Data, error) {
	into, err := f.fs.memory.forReading(ctx, length)
	if err != nil {
		return nil, err
	}
	// The extents are taken first: one may be committed and dropped after the server has read the range.
	ours, covered, ourEnd := f.ownData(offset, length)
	defer func() {
		for _, e := range ours {
			e.data.Release()
		}
	}()
	n := length
	if covered < length {
		if n, err = f.fill(ctx, offset, into, expected); err != nil {
			into.Release()
			return nil, err
		}
	}
	if reach := int(min(uint64(length), ourEnd-min(ourEnd, offset))); reach > n {
		clear(into.Bytes[n:reach])
		n = reach
	}
	if len(ours) > 0 {
		locked(&f.mu, func() {
			for _, e := range ours {
				copy(into.Bytes[e.offset-offset:], e.data.Bytes)
			}
		})
	}
	return vfs.Data{into.Slice(0, n)}, nil
}

// ownData returns the parts of a range that are not yet safe on the server, their total size, and where all such data ends.
func (c *content) ownData(offset uint64, length int) (parts []extent, covered int, end uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.overlapping(offset, length) {
		from, to := max(offset, e.offset), min(offset+uint64(length), e.end())
		parts = append(parts, extent{offset: from, data: e.data.Slice(int(from-e.offset), int(to-e.offset)).Retain()})
		covered += int(to - from)
	}
	return parts, covered, c.end.Load()
}

// fill reads until into is full or the file ends. It first asks only for
// the bytes that it expects, so that a small file's reply travels inline.
func (f *file) fill(ctx context.Context, offset uint64, into buf.Span, expected int) (n int, err error) {
	fs := f.fs
	for n < into.Len() {
		end := into.Len()
		if n < expected {
			end = expected
		}
		sent := fs.now()
		var result nfs.ReadResult
		result, err = f.remote.Read(ctx, offset+uint64(n), into.Slice(n, min(end, n+fs.limits.MaxRead)))
		if err = fs.record(f.node, result.Update, sent, observed, err); err != nil {
			return 0, err
		}
		if n += result.Count; result.EOF {
			break
		}
		if result.Count == 0 {
			return 0, errEmptyRead
		}
	}
	return n, nil
}
