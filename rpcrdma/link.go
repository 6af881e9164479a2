package rpcrdma

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/rdma"
	"rdmafs/internal/rpc"
	"rdmafs/internal/stats"
	"rdmafs/rpcrdma/internal/wire"
)

// link is what both ends do with a connection: send and decode messages, count them and trace them.
type link struct {
	conn     rdma.Conn
	info     rdma.Info
	offer    wire.Offer // The peer's.
	inline   limits
	counters *stats.Link
	log      *logrus.Logger
	// condemned says that nothing more from the peer is believed.
	condemned atomic.Bool
}

func newLink(conn rdma.Conn, config settings) *link {
	l := &link{conn: conn, info: conn.Info(), counters: config.Counters, log: config.Log}
	l.offer = wire.DecodeOffer(l.info.PeerData)
	l.inline = limits{send: min(config.Inline, l.offer.Receive), receive: min(config.Inline, l.offer.Send)}
	return l
}

func (l *link) peer() rpc.Peer { return rpc.Peer{Protocol: protocol, Addr: l.info.Remote} }

// envelope is the scratch memory of one send.
type envelope struct {
	header []byte
	parts  [5][]byte
}

var envelopes = sync.Pool{New: func() any { return new(envelope) }}

// send transmits a header and the inline part of its message. chunkBytes is what its chunks carry.
func (l *link) send(h *wire.Header, body rpc.Message, invalidate rdma.Key, chunkBytes int) error {
	e, _ := envelopes.Get().(*envelope)
	e.header = h.AppendTo(e.header[:0])
	parts := body.Parts()
	e.parts[0] = e.header
	copy(e.parts[1:], parts[:])
	if l.tracing() {
		l.trace("sending", *h, e.header, body.Len(), invalidate)
	}
	err := l.conn.Send(invalidate, e.parts[:]...)
	if err != nil {
		l.counters.Sent.Errors.Inc()
	} else {
		l.counters.Sent.Count(len(e.header) + body.Len() + chunkBytes)
	}
	clear(e.parts[:])
	envelopes.Put(e)
	return err
}

// refuse answers a call with RDMA_ERROR, which repeats the call's version (RFC 8166 §4.5).
func (l *link) refuse(call *wire.Header, credits int, why wire.Refusal) {
	l.counters.Shapes.ErrorReplies.Inc()
	h := wire.Header{
		XID: call.XID, Version: call.Version, Credits: uint32(credits), Type: wire.Error,
		Refusal: why, Low: wire.Version, High: wire.Version,
	}
	_ = l.send(&h, rpc.Message{}, 0, 0) // A failure ends the connection.
}

// decode splits an incoming message. The bytes of its chunks are counted by whoever checks them.
func (l *link) decode(message []byte, invalidated rdma.Key, room *wire.Room) (wire.Header, []byte, error) {
	l.counters.Received.Count(len(message))
	h, body, err := room.Decode(message)
	if l.tracing() {
		l.trace("received", h, message[:len(message)-len(body)], len(body), invalidated)
	}
	return h, body, err
}

func (l *link) tracing() bool { return l.log != nil && l.log.IsLevelEnabled(logrus.TraceLevel) }

func (l *link) trace(verb string, h wire.Header, encoded []byte, inlineBytes int, invalidate rdma.Key) {
	fields := logrus.Fields{"peer": l.info.Remote, "inline": inlineBytes, "hex": fmt.Sprintf("%x", encoded)}
	if invalidate != 0 {
		fields["invalidate"] = fmt.Sprintf("%#x", uint32(invalidate))
	}
	l.log.WithFields(fields).Tracef("%s %v", verb, h)
}

func (l *link) countCall(s shape) {
	shapes := &l.counters.Shapes
	[...]*stats.Counter{inline: &shapes.InlineCalls, chunked: &shapes.ReadChunkCalls, long: &shapes.LongCalls}[s].Inc()
}

func (l *link) countReply(s shape, invalidated rdma.Key) {
	shapes := &l.counters.Shapes
	[...]*stats.Counter{inline: &shapes.InlineReplies, chunked: &shapes.WriteChunkReplies, long: &shapes.LongReplies}[s].Inc()
	if invalidated != 0 {
		shapes.RemoteInvalidations.Inc()
	}
}

// condemn ends the connection of a peer that broke the protocol.
func (l *link) condemn(breach error) {
	l.condemned.Store(true)
	l.counters.Received.Errors.Inc()
	l.conn.Abort(fmt.Errorf("%s broke the RPC-over-RDMA protocol: %w", l.info.Remote, breach))
}
