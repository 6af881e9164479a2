package nfs

import (
	"errors"
	"fmt"
	"math"
	"time"

	"rdmafs/internal/xdr"
)

// DecodeHandle reads a handle of up to limit bytes.
func DecodeHandle(d *xdr.Decoder, limit int) Handle {
	handle := Handle(d.String(limit))
	if handle == "" {
		d.Failf("an empty file handle")
	}
	return handle
}

// DecodeOptionalHandle reads a handle that the caller can do without, and returns "" for one that is too long.
func DecodeOptionalHandle(d *xdr.Decoder, limit int) Handle {
	if handle := d.Opaque(len(d.Rest())); len(handle) <= limit {
		return Handle(handle)
	}
	return ""
}

// DecodeType reads the kind of an object, which must be known.
func DecodeType(d *xdr.Decoder) FileType {
	kind := DecodeAnyType(d)
	if kind == 0 {
		d.Failf("%v", errUnknownType)
	}
	return kind
}

// DecodeAnyType reads the kind of an object, and returns 0 for one that is unknown.
func DecodeAnyType(d *xdr.Decoder) FileType {
	if number := d.Uint32(); number <= uint32(FIFO) {
		return FileType(number)
	}
	return 0
}

// DecodeSize reads a size that Linux can hold.
func DecodeSize(d *xdr.Decoder) uint64 {
	size := d.Uint64()
	if size > math.MaxInt64 {
		d.Failf("a size of %d bytes", size)
	}
	return size
}

var errUnknownType = errors.New("an unknown file type")

// Sanitize brings attributes from the wire into range where a near value does no harm.
// It fails for a type or a size that Linux cannot hold, since a guess at those would give wrong data.
func (a *Attr) Sanitize() error {
	a.Used = min(a.Used, math.MaxInt64)
	for _, t := range [...]*Time{&a.Atime, &a.Mtime, &a.Ctime} {
		t.Nanoseconds = min(t.Nanoseconds, uint32(time.Second-1))
	}
	switch {
	case a.Type == 0:
		return errUnknownType
	case a.Size > math.MaxInt64:
		return fmt.Errorf("a size of %d bytes", a.Size)
	}
	return nil
}
