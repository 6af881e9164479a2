package rpcrdma

import (
	"bytes"
	"context"

	"rdmafs/internal/rpc"
	"rdmafs/rpcrdma/internal/wire"
)

// reverseCredits is the most calls that the server may have in flight. They use no forward
// credit, so each has a receive of its own (RFC 8167 §4.3.1).
const reverseCredits = 2

// splitReceives shares a connection's receives between our calls and the server's.
// Each direction needs one, and a provider that is short of memory still posts two.
func splitReceives(depth, wanted int) (forward, reverse int) {
	reverse = max(min(reverseCredits, depth-1), 1)
	return max(min(wanted, depth-reverse), 1), reverse
}

// backChannel answers a server's calls on a requester's connection. They travel inline only.
type backChannel struct {
	link    *link
	handler rpc.Handler
	grant   int
	// calls is written by the receiving goroutine and read by serve. It is never closed.
	calls chan callback
}

type callback struct {
	// header has no lists, since they do not outlast the next message.
	header    wire.Header
	hasChunks bool
	body      []byte
}

func newBackChannel(l *link, handler rpc.Handler, grant int) *backChannel {
	return &backChannel{link: l, handler: handler, grant: grant, calls: make(chan callback, reverseCredits)}
}

// submit queues a call without blocking. One that is far beyond the server's credits
// is dropped, which does less harm to our own calls than hanging up.
func (b *backChannel) submit(h wire.Header, body []byte) {
	select {
	case b.calls <- callback{wire.Header{XID: h.XID, Version: h.Version}, h.HasChunks(), bytes.Clone(body)}:
	default:
		b.link.counters.Received.Errors.Inc()
	}
}

func (b *backChannel) serve(ctx context.Context) {
	for {
		select {
		case call := <-b.calls:
			b.answer(ctx, &call)
		case <-ctx.Done():
			return
		}
	}
}

func (b *backChannel) answer(ctx context.Context, call *callback) {
	if call.hasChunks { // RFC 8167 §5.3.
		b.link.counters.Received.Errors.Inc()
		b.link.refuse(&call.header, b.grant, wire.BadChunk)
		return
	}
	b.link.countCall(inline)
	reply := b.handler.Handle(ctx, b.link.peer(), call.body)
	defer reply.Payload.Release()
	switch {
	case len(reply.Head) == 0:
	case wire.BareSize+reply.Len() > b.link.inline.send:
		b.link.refuse(&call.header, b.grant, wire.BadChunk)
	default:
		b.link.countReply(inline, 0)
		h := wire.Header{XID: call.header.XID, Version: wire.Version, Credits: uint32(b.grant), Type: wire.Msg}
		_ = b.link.send(&h, reply, 0, 0) // A failure ends the connection.
	}
}
