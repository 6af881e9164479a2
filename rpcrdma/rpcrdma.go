// Package rpcrdma carries any ONC RPC program over RDMA: RPC-over-RDMA version 1 (RFC 8166),
// with its back channel (RFC 8167) and its negotiation of sizes (RFC 8797).
//
// A client connects with [Dial] and makes calls with [Conn.Call]. A server gives [Listen] a [Handler].
// Both deal in whole RPC messages (RFC 5531), which the program encodes itself. The package
// reads only their XID and direction, and it neither resends nor reconnects.
//
// Small messages travel inline. For a large one the client exposes a buffer, for that call only,
// and the server reads or writes it by RDMA. A message may have up to 1088 KiB: a mebibyte of
// data and room for what surrounds it. With the verbs provider, a call and its reply
// together must also fit in a quarter of the locked-memory limit.
//
// # Direct placement
//
// A program's RDMA binding may name opaque items that can travel apart from their message
// (RFC 8166 §6.1), as NFS does with the data of READ and WRITE. One such item in a call or a reply
// is its [Message.Payload], and [Request.Into] is the room for the reply's. A program that names
// none, or a call under RPCSEC_GSS integrity or privacy, puts the whole message in [Message.Head].
package rpcrdma

import (
	"bytes"
	"context"
	"net/netip"

	"rdmafs/internal/buf"
	"rdmafs/internal/rpc"
)

var (
	// ErrDisconnected is wrapped when a call's connection has ended. The call may or may
	// not have run, and may be sent again on a new connection.
	ErrDisconnected = rpc.ErrDisconnected
	// ErrRefused is wrapped when the server answered with RDMA_ERROR, as it does when a reply exceeds
	// the room for it. The call may or may not have run, and the connection carries on.
	ErrRefused = rpc.ErrRefusedByTransport
)

// Message is an encoded call or reply.
type Message struct {
	// Head runs from the XID up to and including the length word of Payload.
	// If there is no Payload, it is the whole message.
	Head []byte
	// Payload is the bytes of the item that may be placed directly, without XDR padding.
	Payload []byte
	// Tail is what follows the item.
	Tail []byte
}

func (m Message) wrap() rpc.Message {
	return rpc.Message{Head: m.Head, Payload: buf.Wrap(m.Payload), Tail: m.Tail}
}

// Request is a call, and the room for its reply.
type Request struct {
	Message
	// Into, if not empty, has room for the largest Payload that the reply can have.
	Into []byte
	// MaxReply is the size of the largest possible reply from its XID on, not counting
	// a Payload that fits Into. It is required: room cannot be added once the call is sent.
	MaxReply int
}

// Response is the reply to a Request.
type Response struct {
	// Body is the reply from its XID on.
	Body []byte
	// Placed is how many bytes were put in the request's Into. If it is not 0, Body has the item's
	// length word, but neither its bytes nor their padding. If it is 0, any item is in Body.
	// A length word above Placed means that the item did not fit Into.
	Placed int
}

// Handler answers a call, which it is given whole, from its XID on, and may keep. It runs for
// several calls at once and may block; ctx ends with the connection.
//
// The reply's bytes are read after Handler returns, and must not change. A reply with no Head is not sent.
type Handler func(ctx context.Context, peer netip.AddrPort, call []byte) (reply Message)

// publicHandler makes an rpc.Handler of a Handler.
type publicHandler Handler

// Handle copies the call, because its buffer is reused before the reply, which may be a part of it, is sent.
func (h publicHandler) Handle(ctx context.Context, peer rpc.Peer, call []byte) rpc.Message {
	return h(ctx, peer.Addr, bytes.Clone(call)).wrap()
}
