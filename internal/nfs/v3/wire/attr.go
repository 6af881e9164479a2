package wire

import (
	"math"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/xdr"
)

// DecodeHandle reads an nfs_fh3, which must not be empty.
func DecodeHandle(d *xdr.Decoder) nfs.Handle { return nfs.DecodeHandle(d, MaxHandle) }

// DecodePostOpHandle reads a post_op_fh3, and returns "" if it is empty or of no use.
func DecodePostOpHandle(d *xdr.Decoder) nfs.Handle {
	if !d.Bool() {
		return ""
	}
	return nfs.DecodeOptionalHandle(d, MaxHandle)
}

// EncodeName writes a diropargs3.
func EncodeName(e *xdr.Encoder, name nfs.Name) {
	e.String(string(name.Dir))
	e.String(name.Name)
}

// EncodeTime writes an nfstime3. A time outside its range, 1970 to 2106, becomes the nearest within.
func EncodeTime(e *xdr.Encoder, t nfs.Time) {
	if t.Seconds < 0 || t.Seconds > math.MaxUint32 {
		t = nfs.Time{Seconds: min(max(t.Seconds, 0), math.MaxUint32)}
	}
	e.Uint32(uint32(t.Seconds))
	e.Uint32(t.Nanoseconds)
}

// DecodeTime reads an nfstime3 in a call, where it must be valid.
func DecodeTime(d *xdr.Decoder) nfs.Time {
	t := decodeAnyTime(d)
	if t.Nanoseconds >= uint32(time.Second) {
		d.Failf("a time with %d nanoseconds", t.Nanoseconds)
	}
	return t
}

func decodeAnyTime(d *xdr.Decoder) nfs.Time {
	return nfs.Time{Seconds: int64(d.Uint32()), Nanoseconds: d.Uint32()}
}

// changeAt takes a ctime as it was sent, so that two odd ones still differ.
func changeAt(ctime nfs.Time) nfs.Change {
	return nfs.Change(ctime.Seconds)*nfs.Change(time.Second) + nfs.Change(ctime.Nanoseconds)
}

// EncodeAttr writes a fattr3.
func EncodeAttr(e *xdr.Encoder, a *nfs.Attr) {
	e.Uint32(uint32(a.Type))
	e.Uint32(uint32(a.Mode))
	e.Uint32(a.Links)
	e.Uint32(a.UID)
	e.Uint32(a.GID)
	e.Uint64(a.Size)
	e.Uint64(a.Used)
	e.Uint32(a.Device.Major)
	e.Uint32(a.Device.Minor)
	e.Uint64(a.FSID.Major)
	e.Uint64(a.FileID)
	EncodeTime(e, a.Atime)
	EncodeTime(e, a.Mtime)
	EncodeTime(e, a.Ctime)
}

// DecodeAttr reads a fattr3.
func DecodeAttr(d *xdr.Decoder) nfs.Attr {
	a := decodeAnyAttr(d)
	if err := a.Sanitize(); err != nil {
		d.Failf("%v", err)
	}
	return a
}

func decodeAnyAttr(d *xdr.Decoder) nfs.Attr {
	a := nfs.Attr{
		Type:   nfs.DecodeAnyType(d),
		Mode:   nfs.Mode(d.Uint32() & nfs.ModeMask), // Some servers repeat the type here.
		Links:  d.Uint32(),
		UID:    d.Uint32(),
		GID:    d.Uint32(),
		Size:   d.Uint64(),
		Used:   d.Uint64(),
		Device: nfs.Device{Major: d.Uint32(), Minor: d.Uint32()},
		FSID:   nfs.FSID{Major: d.Uint64()},
		FileID: d.Uint64(),
		Atime:  decodeAnyTime(d),
		Mtime:  decodeAnyTime(d),
		Ctime:  decodeAnyTime(d),
	}
	a.Change = changeAt(a.Ctime)
	return a
}

// EncodePostOp writes a post_op_attr, which is empty for nil.
func EncodePostOp(e *xdr.Encoder, a *nfs.Attr) {
	if e.Bool(a != nil) {
		EncodeAttr(e, a)
	}
}

// DecodePostOp reads a post_op_attr, and returns nil if it is empty or of no use.
// The rest of the reply holds all the same, and a caller that needs the attributes asks for them.
func DecodePostOp(d *xdr.Decoder) *nfs.Attr {
	if !d.Bool() {
		return nil
	}
	a := decodeAnyAttr(d)
	if a.Sanitize() != nil {
		return nil
	}
	return &a
}

// EncodeWCC writes a wcc_data. Either half may be nil.
func EncodeWCC(e *xdr.Encoder, before, after *nfs.Attr) {
	if e.Bool(before != nil) {
		e.Uint64(before.Size)
		EncodeTime(e, before.Mtime)
		EncodeTime(e, before.Ctime)
	}
	EncodePostOp(e, after)
}

// DecodeWCC reads a wcc_data.
func DecodeWCC(d *xdr.Decoder) nfs.Update {
	var update nfs.Update
	if update.HasBefore = d.Bool(); update.HasBefore {
		d.Uint64() // A change of size or mtime is one of ctime too.
		decodeAnyTime(d)
		update.Before = changeAt(decodeAnyTime(d))
	}
	update.After = DecodePostOp(d)
	return update
}
