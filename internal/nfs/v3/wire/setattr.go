package wire

import (
	"rdmafs/internal/nfs"
	"rdmafs/internal/xdr"
)

// The values of time_how.
const (
	keepTime = iota
	serverTime
	clientTime
)

// EncodeSetAttr writes a sattr3.
func EncodeSetAttr(e *xdr.Encoder, change nfs.SetAttr) {
	if e.Bool(change.Mode != nil) {
		e.Uint32(uint32(*change.Mode))
	}
	if e.Bool(change.UID != nil) {
		e.Uint32(*change.UID)
	}
	if e.Bool(change.GID != nil) {
		e.Uint32(*change.GID)
	}
	if e.Bool(change.Size != nil) {
		e.Uint64(*change.Size)
	}
	encodeSetTime(e, change.Atime)
	encodeSetTime(e, change.Mtime)
}

// DecodeSetAttr reads a sattr3.
func DecodeSetAttr(d *xdr.Decoder) nfs.SetAttr {
	var change nfs.SetAttr
	if d.Bool() {
		change.Mode = new(nfs.Mode(d.Uint32() & nfs.ModeMask))
	}
	if d.Bool() {
		change.UID = new(d.Uint32())
	}
	if d.Bool() {
		change.GID = new(d.Uint32())
	}
	if d.Bool() {
		change.Size = new(d.Uint64())
	}
	change.Atime = decodeSetTime(d)
	change.Mtime = decodeSetTime(d)
	return change
}

func encodeSetTime(e *xdr.Encoder, t *nfs.SetTime) {
	switch {
	case t == nil:
		e.Uint32(keepTime)
	case t.Now:
		e.Uint32(serverTime)
	default:
		e.Uint32(clientTime)
		EncodeTime(e, t.Time)
	}
}

func decodeSetTime(d *xdr.Decoder) *nfs.SetTime {
	switch how := d.Uint32(); how {
	case keepTime:
	case serverTime:
		return &nfs.SetTime{Now: true}
	case clientTime:
		return &nfs.SetTime{Time: DecodeTime(d)}
	default:
		d.Failf("time_how %d", how)
	}
	return nil
}
