package rpc

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/rdma"
	"rdmafs/internal/stats"
	"rdmafs/internal/xdr"
)

const (
	// longestTimeout caps the growing wait for a reply, as nfs(5) does.
	longestTimeout = 600 * time.Second
	// diversionDelay is how long a mutation waits for its own way to come back while another is open.
	diversionDelay = 3 * time.Second
	// maxRenewals is how often a call is repeated with a new credential, and maxUnverified how often after a reply that does not verify.
	maxRenewals   = 2
	maxUnverified = 4
	// headRoom and replyRoom hold nearly every call and reply but a listing's, without their data.
	headRoom  = 512
	replyRoom = 768
)

var errPatienceSpent = errors.New("no reply in time")

// exchange is one call on its way, through as many attempts as it takes.
// Only one that has succeeded is reused, since an abandoned attempt may still refer to any other.
type exchange struct {
	client *Client
	call   *Call
	auth   Authenticator
	// request and opener are those of the latest attempt. into is the call's, which the request may not offer.
	request  Request
	opener   Opener
	into     buf.Span
	late     func(*Reply, error)
	counters *stats.Operation

	attempts, timeouts int
	// denied counts the attempts whose credential was stale, and renewals those of them in a row.
	denied, renewals, unverified int
	lastSent                     time.Time
	// firstWay is the connection that first carried a mutation.
	mutates  bool
	firstWay *connection
	deadline deadline
	// polling is the line that the call is at the head of, or nil. See awaitSupply.
	polling chan struct{}

	reply     Reply
	headRoom  [headRoom]byte
	replyRoom [replyRoom]byte
}

// Call implements Caller.
func (c *Client) Call(ctx context.Context, call *Call) (*Reply, error) {
	return c.call(ctx, call, func(x *exchange) (*Reply, error) { return x.run(ctx) })
}

// call counts the exchange that send carries out.
func (c *Client) call(ctx context.Context, call *Call, send func(*exchange) (*Reply, error)) (*Reply, error) {
	started := time.Now()
	x := c.newExchange(call)
	x.counters = c.config.Stats.Operations.Named(call.Procedure.Name)
	c.config.Stats.Waiting.Begin(started)
	reply, err := send(x)
	took := time.Since(started)
	c.config.Stats.Waiting.End(started.Add(took))

	c.config.Stats.Calls.Inc()
	x.counters.Count.Inc()
	x.counters.TotalTime.Add(took.Microseconds())
	if x.attempts > 0 {
		x.counters.QueueTime.Add(x.lastSent.Sub(started).Microseconds())
	}
	if err == nil {
		reply.home = x
		return reply, nil
	}
	c.config.Stats.BadCalls.Inc()
	x.counters.Errors.Inc()
	if ctx.Err() != nil {
		c.config.Stats.Interrupts.Inc()
	}
	if x.attempts == 0 {
		return nil, fmt.Errorf("%s: %w (%w)", call.Procedure.Name, err, ErrUnsent)
	}
	return nil, fmt.Errorf("%s: %w", call.Procedure.Name, err)
}

func (c *Client) newExchange(call *Call) *exchange {
	x := c.exchanges.Get().(*exchange)
	x.client, x.call, x.auth, x.into, x.late, x.mutates = c, call, call.Auth, call.Into, call.Late, call.Mutates
	x.request.XID = XID(c.nextXID.Add(1))
	if x.auth == nil {
		x.auth = c.auth
	}
	return x
}

// seal makes the next attempt's request. Each has the same XID, and under RPCSEC_GSS a new sequence number.
func (x *exchange) seal(ctx context.Context, live *connection) (err error) {
	call := x.call
	x.request = Request{
		XID: x.request.XID, Message: Message{Head: x.headRoom[:0], Payload: call.Payload, Tail: call.Tail},
		Into: call.Into, Locate: call.Locate, MaxReply: ReplyHeaderSize + call.MaxResults, ReplyRoom: x.replyRoom[:],
	}
	x.opener, err = x.auth.Seal(ctx, live, call, &x.request)
	return err
}

// deservesNewCredential counts an attempt that ended with err, and reports whether to repeat it (RFC 2203 §5.3.3.3).
func (x *exchange) deservesNewCredential(err error) bool {
	if _, stale := errors.AsType[*StaleError](err); !stale {
		x.renewals = 0
		return false
	}
	x.denied++
	x.renewals++
	return x.renewals <= maxRenewals
}

// timeout returns how long to wait for a reply after so many waits have run out.
func (c *Client) timeout(timeouts int) time.Duration {
	first := c.config.timeouts().Timeout
	return min(first*time.Duration(timeouts+1), max(longestTimeout, first))
}

func (x *exchange) run(ctx context.Context) (*Reply, error) {
	c := x.client
	defer x.stopPolling()
	if c.config.GiveUp != 0 {
		var patience time.Duration
		for i := range c.config.timeouts().Retransmits + 1 {
			patience += c.timeout(i)
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, patience, errPatienceSpent)
		defer cancel()
	}
	for {
		live, err := x.connection(ctx)
		if err == nil {
			var reply *Reply
			if reply, err = x.attempt(ctx, live); err == nil {
				return reply, nil
			}
		}
		switch {
		case c.config.GiveUp != 0 && x.timeouts > c.config.timeouts().Retransmits:
			return nil, &TimeoutError{Server: c.config.Server, Errno: c.config.GiveUp}
		case x.deservesNewCredential(err), errors.Is(err, ErrDisconnected):
		case errors.Is(err, ErrUnverified) && x.unverified <= maxUnverified:
		case errors.Is(err, ErrNoCredential):
			x.awaitSupply(ctx, x.auth, credentialPause)
		case errors.Is(err, rdma.ErrLockedMemory) && x.request.Len()+x.request.Into.Len()+x.request.MaxReply <= live.Info().MaxMessage:
			c.warnShortage.Do(func() { c.config.Log.Warnf("transfers wait for memory: %v", err) })
			// Each size has its own line, so that a small call does not wait for memory that only a large one lacks.
			x.awaitSupply(ctx, bits.Len(uint(x.request.Len()+x.request.Into.Len())), memoryPause)
		case ctx.Err() != nil && errors.Is(context.Cause(ctx), errPatienceSpent):
			x.countTimeout()
			return nil, &TimeoutError{Server: c.config.Server, Errno: c.config.GiveUp}
		default:
			return nil, err
		}
	}
}

// connection waits for a connection that suits the next attempt.
func (x *exchange) connection(ctx context.Context) (*connection, error) {
	var diversion <-chan time.Time
	for ctx.Err() == nil {
		live, changed := x.client.choose(x.suits)
		if live != nil {
			return live, nil
		}
		if other, _ := x.client.choose(anyConnection); other == nil {
			diversion = nil
		} else if diversion == nil {
			diversion = time.After(diversionDelay)
		}
		select {
		case <-changed:
		case <-diversion:
			return nil, ErrDiverted
		case <-ctx.Done():
		case <-x.client.life.Done():
			return nil, ErrClosed
		}
	}
	return nil, ctx.Err()
}

// suits reports whether the server would recognise a resend on n. It goes by the transport,
// the address and the port, which a TCP path keeps and which does not count over RDMA.
func (x *exchange) suits(n *connection) bool {
	if x.firstWay == nil {
		return true
	}
	first, next := x.firstWay.Info(), n.Info()
	if n.path == x.firstWay.path && first.Remote.Addr() == next.Remote.Addr() { // A path that has moved may lead to another node.
		return true
	}
	return first.Provider != "" && next.Provider != "" && first.Local.Addr() == next.Local.Addr()
}

func (x *exchange) attempt(ctx context.Context, live *connection) (*Reply, error) {
	if err := x.seal(ctx, live); err != nil {
		return nil, err
	}
	live.waiting.Add(1)
	defer live.waiting.Add(-1)
	attempt, err := live.Start(ctx, &x.request)
	if err != nil {
		x.opener.Release()
		return nil, err
	}
	x.stopPolling()
	x.countTransmission()
	if x.mutates && x.firstWay == nil {
		x.firstWay = live
	}

	live.deadlines.add(&x.deadline, x.lastSent.Add(x.client.timeout(x.timeouts)))
	ended := false
	select {
	case <-attempt.Done():
		ended = true
	case <-ctx.Done():
	}
	if live.deadlines.remove(&x.deadline) {
		x.countTimeout()
	}
	if !ended {
		if !errors.Is(context.Cause(ctx), errPatienceSpent) {
			x.abandon(live, attempt)
			if x.late != nil {
				return nil, fmt.Errorf("%w (%w)", ctx.Err(), ErrLate)
			}
			return nil, ctx.Err()
		}
		// Left in a socket, a call that was reported as failed could overtake its successors.
		_ = live.Close()
		<-attempt.Done()
	}
	reply, err := x.finish(attempt)
	if errors.Is(err, ErrUnverified) {
		x.unverified++
		_ = live.Close() // Whatever changed this message may have changed others.
	} else if !errors.Is(err, ErrDisconnected) {
		live.noteReply(x.lastSent)
	}
	if reply != nil {
		x.counters.BytesReceived.Add(int64(reply.body.Len() + reply.placed))
	}
	return reply, err
}

func (x *exchange) countTransmission() {
	if x.attempts++; x.attempts > 1 {
		x.client.config.Stats.Retransmits.Inc()
	}
	x.lastSent = time.Now()
	x.counters.Transmissions.Inc()
	x.counters.BytesSent.Add(int64(x.request.Len()))
}

func (x *exchange) countTimeout() {
	x.timeouts++
	x.client.config.Stats.Timeouts.Inc()
	x.counters.Timeouts.Inc()
}

// abandon leaves an attempt to end by itself. It keeps its buffers until then,
// since the server may still move data to or from them (RFC 8166 §8.1.4).
func (x *exchange) abandon(live *connection, attempt Attempt) {
	live.waiting.Add(1) // It holds a credit, so its connection is still watched.
	payload, into := x.request.Payload.Retain(), x.into.Retain()
	conclude := func() {
		<-attempt.Done()
		live.waiting.Add(-1)
		reply, err := x.finish(attempt)
		if x.late != nil {
			x.late(reply, err)
		} else if reply != nil {
			reply.Release()
		}
		payload.Release()
		into.Release()
	}
	if !x.client.background(conclude) {
		_ = live.Close()
		conclude()
	}
}

func (x *exchange) finish(attempt Attempt) (*Reply, error) {
	response, err := attempt.Result()
	defer x.opener.Release()
	if err != nil {
		return nil, err
	}
	header := xdr.NewDecoder(response.Body.Bytes)
	verifier, refusal := decodeReplyHeader(header)
	results, err := x.opener.Open(verifier, header.Rest(), refusal)
	if err != nil {
		response.Body.Release()
		if errors.Is(err, ErrUnverified) {
			x.client.config.Stats.BadVerifiers.Inc()
			x.client.warnForgery.Do(func() { x.client.config.Log.Warnf("reconnecting and sending the call again: %v", err) })
		}
		return nil, err
	}
	x.reply = Reply{
		Decoder: *xdr.NewDecoder(results),
		body:    response.Body, into: x.into.Bytes, placed: response.Placed, Resent: x.attempts-x.denied > 1,
	}
	return &x.reply, nil
}
