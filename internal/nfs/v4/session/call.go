package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
	"rdmafs/internal/rpc"
)

var (
	// ErrPending is wrapped when a call's outcome will go to its late function.
	ErrPending = errors.New("the outcome is still to come")
	// ErrOutcomeUnknown is given to a late function if the call may have run, and its reply is gone.
	ErrOutcomeUnknown = errors.New("the reply was lost")
)

// maxMisorders bounds how often a mutation's resend is repeated after SEQ_MISORDERED. That takes about 20 seconds.
const maxMisorders = 10

// verdict is what a reply means for its slot.
type verdict uint8

const (
	// answered: the compound ran, or was refused for good.
	answered verdict = iota
	// again: the compound is to be sent on a fresh turn.
	again
	// busy: the same turn is to be repeated, since the server may still be working on it.
	busy
	// unsettled: nobody knows whether the server has seen the turn.
	unsettled
)

// exchange is one compound on one turn of a slot. It holds the slot and the era until the server's view of both is known.
// Its memory goes with the slot, so nothing may touch it after release, or after it has been left to settle.
type exchange struct {
	era      *Era
	ticket   ticket
	compound *wire.Compound
	auth     rpc.Authenticator
	late     func(error)
	sent     time.Time
	// spent says that the server has accepted a call on this turn.
	spent bool
	// resent says that it may have done so unseen, and misorders counts the refusals that were put down to that.
	resent    bool
	misorders int
	// repeated says that the server has been busy with it, and backoff spaces the repeats.
	repeated bool
	backoff  nfs.Backoff
	// onLate is arriveLate, kept so that no call allocates a method value.
	onLate func(*rpc.Reply, error)
}

// Call sends a compound, which stores its results. The server runs it at most once.
//
// If the caller gives up or the transport fails while the compound may yet run, and late is not nil, the error
// wraps ErrPending. late is then given the outcome, before any recovery, and owns the results. It must not block.
func (e *Era) Call(ctx context.Context, c *wire.Compound, late func(error)) error {
	f := &e.session.flavors
	auth := f.authFor(c)
	err := e.callAs(ctx, auth, c, late)
	// Every operation that can be refused for its flavor comes before any that changes something.
	if errors.Is(err, nfs.ErrWrongSec) && c.Auth == nil && c.Subject() != "" && e.session.config.Security.Choose != nil {
		if auth, err = e.renegotiate(ctx, c.Subject(), auth); err == nil {
			err = e.callAs(ctx, auth, c, late)
		}
	}
	if err == nil && auth != nil {
		f.remember(c.Found(), auth)
	}
	return err
}

// callAs is Call under one flavor, which is the mount's own if auth is nil. It repeats only for the sake of slots.
func (e *Era) callAs(ctx context.Context, auth rpc.Authenticator, c *wire.Compound, late func(error)) (err error) {
	var x *exchange
	var backoff nfs.Backoff
	for slots := 0; ; {
		if x == nil {
			if x, err = e.newExchange(ctx, auth, c, late); err != nil {
				return err
			}
			slots++
		}
		switch v, err := x.send(ctx); v {
		case busy:
			if err := e.session.pause(ctx, &x.backoff, nil); err != nil {
				return x.leaveToSettle(err)
			}
		case again:
			if x = nil; slots > quickRepeats {
				if err := e.session.pause(ctx, &backoff, nil); err != nil {
					return err
				}
			}
		default:
			return err
		}
	}
}

// newExchange waits for a slot.
func (e *Era) newExchange(ctx context.Context, auth rpc.Authenticator, c *wire.Compound, late func(error)) (*exchange, error) {
	t, err := e.channel.acquire(ctx, e.session)
	if err != nil {
		return nil, err
	}
	if !e.hold() {
		e.channel.release(t, false)
		return nil, ErrEraOver
	}
	x := e.channel.exchanges[t.Slot]
	if x == nil {
		x = new(exchange)
		x.onLate, e.channel.exchanges[t.Slot] = x.arriveLate, x
	}
	x.era, x.ticket, x.compound, x.auth, x.late, x.sent = e, t, c, auth, late, time.Now()
	c.Sequence(t.Turn, t.highest)
	return x, nil
}

// send makes one call. Unless the verdict is busy, the caller has finished with the exchange.
func (x *exchange) send(ctx context.Context) (verdict, error) {
	call, late := x.call(x.compound), x.late
	call.Late = x.onLate
	reply, err := x.era.session.conn.Call(ctx, call)
	v := unsettled
	switch {
	case err == nil:
		v, err = x.read(reply, true)
	case errors.Is(err, rpc.ErrLate):
		return unsettled, pending(err, late)
	case errors.Is(err, rpc.ErrUnsent) && !x.repeated:
		v = answered
	case rejected(err):
		x.late = nil // That is the outcome, but a transmission before a reconnect may have used the slot.
	}
	switch v {
	case busy:
		x.repeated = true
	case unsettled:
		err = x.leaveToSettle(err)
	default:
		x.release()
	}
	return v, err
}

// leaveToSettle hands the exchange to the background, and returns the caller's error.
func (x *exchange) leaveToSettle(err error) error {
	err = pending(err, x.late)
	x.era.session.background(x.settle)
	return err
}

// call gives every use of the turn the same flavor, since any of them may draw the reply that the server has kept.
func (x *exchange) call(c *wire.Compound) *rpc.Call {
	call := c.Call(x.era.session.config.Minor)
	call.Auth = x.auth
	return call
}

// rejected reports whether the server's RPC layer turned a call away.
func rejected(err error) bool {
	_, unauthorised := errors.AsType[*rpc.AuthError](err)
	_, unserved := errors.AsType[*rpc.RejectedError](err)
	return unauthorised || unserved
}

func pending(err error, late func(error)) error {
	if late == nil {
		return err
	}
	return fmt.Errorf("%w (%w)", err, ErrPending)
}

func (x *exchange) release() {
	era, t, spent := x.era, x.ticket, x.spent
	*x = exchange{onLate: x.onLate}
	era.channel.release(t, spent)
	era.leave()
}

// conclude ends an exchange whose caller has gone.
func (x *exchange) conclude(outcome error) {
	if x.late != nil {
		if errors.Is(outcome, ErrEraOver) {
			outcome = ErrOutcomeUnknown
		}
		x.late(outcome)
	}
	x.release()
}

func (x *exchange) arriveLate(reply *rpc.Reply, err error) {
	if err == nil {
		if v, outcome := x.read(reply, x.late != nil); v == answered || v == again {
			x.conclude(outcome)
			return
		}
	}
	x.era.session.background(x.settle)
}

// read releases a reply, after it has acted on its SEQUENCE and, if asked to, stored its other results.
func (x *exchange) read(reply *rpc.Reply, store bool) (verdict, error) {
	defer reply.Release()
	x.resent = x.resent || reply.Resent
	head, status, err := x.readSequence(reply)
	switch {
	case err != nil:
		return unsettled, err
	case status == nfs.ErrRetryUncached || status == nfs.OK && head.Status == nfs.ErrRetryUncached:
		if x.spent = true; x.compound.Mutates() {
			return answered, fmt.Errorf("%w: %w", ErrOutcomeUnknown, nfs.ErrRetryUncached)
		}
		return again, nfs.ErrRetryUncached
	case status != nfs.OK:
		return x.refused(status)
	case head.Status == nfs.ErrStaleClientID:
		x.era.finish(needSession)
		return answered, ErrEraOver
	case store:
		return answered, x.compound.Decode(reply, head)
	default:
		return answered, nil
	}
}

func (x *exchange) readSequence(reply *rpc.Reply) (wire.Head, nfs.Status, error) {
	head := wire.DecodeHead(&reply.Decoder)
	result := head.DecodeSequence(&reply.Decoder)
	if result.Status == nfs.OK && result.Turn != x.ticket.Turn {
		reply.Failf("it is for another session, slot or sequence number")
	}
	if err := reply.Err(); err != nil {
		return head, 0, x.compound.Malformed(err)
	}
	if result.Status == nfs.OK {
		x.spent = true
		x.era.channel.resize(result.HighestSlot, result.TargetSlot)
		x.era.heed(result.Flags, x.sent)
	}
	return head, result.Status, nil
}

// refused acts on a SEQUENCE that failed, and so left the slot as it was (RFC 8881 §2.10.6.1.2).
func (x *exchange) refused(status nfs.Status) (verdict, error) {
	channel := x.era.channel
	switch status {
	case nfs.ErrDelay:
		return busy, status
	case nfs.ErrBadSlot, nfs.ErrBadHighSlot:
		if highest := x.ticket.highest; highest > 0 {
			channel.resize(highest-1, highest-1)
			return again, status
		}
	case nfs.ErrSeqMisordered:
		// This may stand for DELAY while the original runs (RFC 8881 §2.10.6.2), and a new session would run it again.
		if x.resent && x.compound.Mutates() && x.misorders < maxMisorders {
			x.misorders++
			return busy, status
		}
		if channel.restart(x.ticket) {
			return again, status
		}
	case nfs.ErrBadSession, nfs.ErrDeadSession, nfs.ErrConnNotBound, nfs.ErrFalseRetry, nfs.ErrStaleClientID, nfs.ErrExpired:
	default:
		return answered, status
	}
	x.era.finish(needSession)
	return answered, ErrEraOver
}
