// Package instant is an NFS server that does no work, for measuring the client. It speaks enough of versions 3 and
// 4.2 to mount, open, READ, WRITE and GETATTR. Every handle is the same large file, and every byte of it is zero.
package instant

import (
	"context"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	v3 "rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

var (
	attr  = nfs.Attr{Type: nfs.Regular, Mode: 0o644, Links: 1, Size: 1 << 40, FileID: 1}
	zeros = make([]byte, nfs.MaxTransfer)
)

// Handler serves the calls of a real transport.
type Handler struct{}

// Handle implements rpc.Handler.
func (Handler) Handle(_ context.Context, _ rpc.Peer, call []byte) rpc.Message {
	head, data := answer(make([]byte, 0, 256), call)
	return rpc.Message{Head: head, Payload: buf.Wrap(zeros[:data])}
}

// answer appends the reply to room, and returns how many bytes of data follow it. It does not allocate.
func answer(room, call []byte) (reply []byte, data int) {
	d, e := xdr.NewDecoder(call), xdr.AppendTo(room)
	words(e, d.Uint32(), rpc.DirectionReply, rpc.ReplyAccepted, 0, 0, uint32(rpc.Success))
	d.Fixed(3 * xdr.Unit)
	version, procedure := d.Uint32(), d.Uint32()
	rpc.DecodeAuth(d)
	rpc.DecodeAuth(d)
	switch {
	case procedure == 0:
	case version == v3.Version:
		data = answer3(e, d, procedure)
	default:
		data = answer4(e, d)
	}
	return e.Bytes(), data
}

func words(e *xdr.Encoder, values ...uint32) {
	for _, value := range values {
		e.Uint32(value)
	}
}

func answer3(e *xdr.Encoder, d *xdr.Decoder, procedure uint32) (data int) {
	d.Opaque(v3.MaxHandle)
	d.Uint64()
	count := d.Uint32()
	switch procedure {
	case v3.GetAttr.Number:
		words(e, 0)
		v3.EncodeAttr(e, &attr)
	case v3.FSInfo.Number:
		words(e, 0, 0, nfs.MaxTransfer, 0, 0, nfs.MaxTransfer, 0, 0, 0, 0, 0)
	case v3.Read.Number:
		words(e, 0, 1)
		v3.EncodeAttr(e, &attr)
		words(e, count, 0, count)
		return int(count)
	case v3.Write.Number:
		words(e, 0, 0, 1)
		v3.EncodeAttr(e, &attr)
		words(e, count, 0, 0, 0)
	case v3.Commit.Number:
		words(e, 0, 0, 0, 0, 0)
	default:
		words(e, uint32(nfs.ErrNotSupported), 0, 0)
	}
	return 0
}
