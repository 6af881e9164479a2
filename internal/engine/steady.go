package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/convoy"
	"rdmafs/internal/sys/wait"
)

// No file is locked while it is copied, so a copy is checked afterwards. If the source's attributes are as before, it is right.
// If the source has shrunk, or was written without growing, it is not. Otherwise, as when a log grows, the two are compared.

// clockTick bounds the time within which two writes can give a file the same timestamp.
const clockTick = 20 * time.Millisecond

// ErrChanged says that a copy may be a mix of two versions of its source.
var ErrChanged = fmt.Errorf("it keeps changing while it is read, so copy it when its writer has finished: %w", syscall.EBUSY)

// maxReplacements bounds the tries at a name that other files keep taking.
const maxReplacements = 32

// Tries is what the earlier tries at one copy have found.
type Tries struct {
	changes, replacements int
	// rewritten says that the source has done more than grow. Growth may then be a rewrite that is under way.
	rewritten bool
}

// RepeatCopy runs a copy again while its source changes or is replaced under it. Each further try must look the source up anew.
func RepeatCopy(ctx context.Context, try func(*Tries) error) error {
	const pause = 100 * time.Millisecond
	for t := (&Tries{}); ; {
		err := try(t)
		convoy.Leave(ctx) // Nobody is to wait for a further try.
		switch {
		case errors.Is(err, syscall.ESTALE) && t.replacements < maxReplacements:
			t.replacements++
		case errors.Is(err, ErrChanged) && t.changes < MaxTries:
			// The first change is most often one between the listing and the open, which is over.
			if err := wait.Sleep(ctx, time.Duration(t.changes*t.changes)*pause); err != nil {
				return err
			}
			t.changes++
		default:
			return err
		}
	}
}

// IsFirst reports whether there has been no try yet.
func (t *Tries) IsFirst() bool { return t.changes+t.replacements == 0 }

// Original is the open source of a copy.
type Original struct {
	Source
	// Entry has the attributes from before the first read.
	nfs.Entry
	// Xattrs is nil unless they came with the data.
	Xattrs *nfs.Xattrs
	ops    nfs.Ops
	tries  *Tries
	// fromListing says that they may be much older than the open. A small file saves a call by that.
	fromListing bool
	// justWritten says that a further write might not show in them.
	justWritten bool
	// checked says that the data has been read already, and found to be of one version.
	checked bool
}

// Open opens an entry in order to copy it.
func (t *Tries) Open(ctx context.Context, ops nfs.Ops, entry nfs.Entry) (*Original, error) {
	source, err := Open(ctx, ops, entry)
	if err != nil {
		return nil, err
	}
	o := &Original{Source: source, Entry: entry, ops: ops, tries: t, fromListing: t.IsFirst()}
	if err := o.prepare(ctx); err != nil {
		_ = source.Close(ctx)
		return nil, err
	}
	return o, nil
}

func (o *Original) prepare(ctx context.Context) (err error) {
	if o.fromListing && o.Size >= SmallFile {
		if o.Attr, err = o.ops.GetAttr(ctx, nil, o.Handle); err != nil {
			return err
		}
		o.tries.rewritten = int64(o.Attr.Size) < o.Size
		o.Size, o.fromListing = int64(o.Attr.Size), false
	}
	o.justWritten = isJustWritten(&o.Attr)
	// For a large file, waiting costs less than reading it twice.
	if o.tries.rewritten || o.justWritten && !o.fitsOneRead() {
		o.justWritten = false
		return wait.Sleep(ctx, clockTick)
	}
	return nil
}

func isJustWritten(attr *nfs.Attr) bool { return time.Since(attr.Ctime.Time()).Abs() < clockTick }

func isUnchanged(before, after *nfs.Attr) bool {
	return after.Mtime == before.Mtime && after.Size == before.Size && after.Change == before.Change && after.Ctime == before.Ctime
}

func (o *Original) fitsOneRead() bool { return o.Size <= int64(o.MaxRead) }

// end returns where the copy stops. The files in /proc have a size of 0, whatever they hold.
func (o *Original) end() int64 { return cmp.Or(o.Size, ToEnd) }

// CheckBytes returns ErrChanged unless data, which was read from the start, is what the original held at one moment.
func (o *Original) CheckBytes(ctx context.Context, data []byte) error {
	return o.check(ctx, int64(len(data)), func() error {
		again := make([]byte, len(data))
		n, err := o.ReadAt(ctx, again, 0)
		if err = exceptEOF(err); err == nil && !bytes.Equal(again[:n], data) {
			return ErrChanged
		}
		return err
	})
}

// CheckFile is CheckBytes for a copy of that size which is in a file.
func (o *Original) CheckFile(ctx context.Context, ops nfs.Ops, copied nfs.Entry, size int64) error {
	return o.check(ctx, size, func() error {
		copied.Attr.Size = uint64(size)
		other, err := Open(ctx, ops, copied)
		if err != nil {
			return fmt.Errorf("comparing the copy: %w", err)
		}
		defer other.Close(ctx)
		return Compare(ctx, o.Source, other, 0, size)
	})
}

func (o *Original) check(ctx context.Context, size int64, compare func() error) error {
	if o.checked {
		return nil
	}
	before := &o.Attr
	after, err := o.ops.GetAttr(ctx, nil, o.Handle)
	written := after.Mtime != before.Mtime || after.Size != before.Size
	grown := after.Size > before.Size && size >= o.Size
	switch {
	case err != nil:
		written = false
	case isUnchanged(before, &after):
		// Where the size does not fit the data, the kernel makes the file up as it is read.
		if o.justWritten && size == o.Size {
			err = compare()
		}
	case written && (!grown || o.tries.rewritten):
		err = ErrChanged
	case o.fromListing:
		return ErrChanged
	default:
		err = compare()
	}
	if nfs.IsGone(err) && !written && size == o.Size && o.fitsOneRead() { // It was removed or replaced after its one read.
		return nil
	}
	if errors.Is(err, ErrChanged) {
		o.tries.rewritten = true
	}
	return err
}

// Compare returns ErrChanged unless two files agree in the bytes from offset to size.
func Compare(ctx context.Context, a, b Source, offset, size int64) error {
	var window []byte
	end, err := a.Stream(ctx, offset, size, func(at int64, piece buf.Span) error {
		if len(window) < piece.Len() {
			window = make([]byte, min(size-at, pipelineSize))
			if _, err := b.ReadAt(ctx, window, at); err != nil {
				return err
			}
		}
		if !bytes.Equal(window[:piece.Len()], piece.Bytes) {
			return ErrChanged
		}
		window = window[piece.Len():]
		return nil
	})
	if err = exceptEOF(err); err == nil && end < size {
		return ErrChanged
	}
	return err
}
