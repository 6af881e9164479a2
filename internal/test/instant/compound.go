package instant

import (
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
	"rdmafs/internal/xdr"
)

const (
	slots       = 128
	sessionSize = len(wire.SessionID{})
	stateIDSize = 16
)

// answer4 succeeds until it meets an operation that it lacks.
func answer4(e *xdr.Encoder, d *xdr.Decoder) (data int) {
	d.Fixed(2 * xdr.Unit)
	start := e.Len()
	words(e, 0, 0, 0)
	for i := range d.Uint32() {
		op := wire.Op(d.Uint32())
		e.SetUint32(start+2*xdr.Unit, i+1)
		words(e, uint32(op), 0)
		switch op {
		case wire.OpSequence:
			e.Fixed(d.Fixed(sessionSize + 2*xdr.Unit))
			d.Fixed(2 * xdr.Unit)
			words(e, slots-1, slots-1, 0)
		case wire.OpPutFH:
			d.Opaque(len(d.Rest()))
		case wire.OpRead:
			d.Fixed(stateIDSize + 2*xdr.Unit)
			data = int(d.Uint32())
			words(e, 0, uint32(data))
		case wire.OpWrite:
			d.Fixed(stateIDSize + 3*xdr.Unit)
			count := d.Uint32()
			words(e, count, 0, 0, 0)
			if len(d.Rest()) > int(count) { // Transport leaves the data out.
				d.Fixed(int(count))
			}
		case wire.OpCommit:
			d.Fixed(3 * xdr.Unit)
			words(e, 0, 0)
		case wire.OpGetAttr:
			var wanted wire.Bitmap
			for i := range d.Length(len(wanted)) {
				wanted[i] = d.Uint32()
			}
			encodeAttrs(e, wanted)
		default:
			if !answerSetUp(e, d, op) {
				e.SetUint32(start, uint32(nfs.ErrNotSupported))
				e.SetUint32(e.Len()-xdr.Unit, uint32(nfs.ErrNotSupported))
				return 0
			}
		}
	}
	return data
}

// encodeAttrs sends the essential attributes, or none to a call that is about others.
func encodeAttrs(e *xdr.Encoder, wanted wire.Bitmap) {
	if !wanted.Covers(wire.EssentialAttrs) {
		words(e, 0, 0)
		return
	}
	words(e, 1, wire.EssentialAttrs[0], 7*xdr.Unit, uint32(attr.Type))
	e.Uint64(uint64(attr.Change))
	e.Uint64(attr.Size)
	e.Uint64(attr.FileID)
}

// answerSetUp answers the operations of mounting and opening. It reads arguments only where another operation's follow.
func answerSetUp(e *xdr.Encoder, d *xdr.Decoder, op wire.Op) (known bool) {
	const size = 2 * nfs.MaxTransfer
	switch op {
	case wire.OpExchangeID:
		words(e, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0)
	case wire.OpCreateSession:
		words(e, 0, 0, 0, 1, 1, 0)
		for range 2 {
			words(e, 0, size, size, size, wire.MaxOps, slots, 0)
		}
	case wire.OpReclaimComplete:
		d.Bool()
	case wire.OpGetFH:
		e.String("root")
	case wire.OpOpen: // The operations after it are optional, and read as unknown ones.
		words(e, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0)
	case wire.OpClose:
		words(e, 0, 0, 0, 0)
	case wire.OpPutRootFH, wire.OpDestroySession, wire.OpDestroyClientID:
	default:
		return false
	}
	return true
}
