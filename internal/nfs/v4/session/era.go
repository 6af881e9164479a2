package session

import (
	"context"
	"errors"
	"sync/atomic"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
)

// ErrEraOver is the result of a call that did not run because recovery has to come first. Run never returns it.
var ErrEraOver = errors.New("the session is being recovered")

// ErrRepeat is how an attempt asks Run to repeat it at once.
var ErrRepeat = errors.New("the attempt is to be repeated")

// quickRepeats is how many recoveries an attempt may set off before it has to pause between them.
const quickRepeats = 2

// need is a set of steps of recovery, which are taken in this order.
type need uint8

const (
	needSession need = 1 << iota
	// needEpoch is for a client whose state the server has forgotten.
	needEpoch
	needReclaim
	// needComplete is for a client that has reclaimed, and not yet said so.
	needComplete
	needAudit
)

// Era is a stretch of time in which every stateid keeps its meaning.
type Era struct {
	session *Session
	channel *channel
	client  client
	// recovering marks the era that recovery has to itself.
	recovering bool
	// over is closed when the era takes no more calls, drained when its last attempt has
	// ended after that, and succeeded when the next era has begun.
	over, drained, succeeded chan struct{}

	// holds counts the attempts under way. It has the ended bit from just before over is closed, and then only falls.
	holds atomic.Int64
}

const ended = 1 << 62

func (s *Session) newEra(recovering bool) *Era {
	return &Era{
		session: s, channel: s.channel.Load(), client: s.client, recovering: recovering,
		over: make(chan struct{}), drained: make(chan struct{}), succeeded: make(chan struct{}),
	}
}

// Client returns the id that owners of state must name.
func (e *Era) Client() wire.ClientID { return e.client.id }

// Epoch differs after each time that the server has forgotten the client's state.
func (e *Era) Epoch() int { return e.client.epoch }

// MayReclaim reports whether an earlier epoch's state came from a server of this one's scope (RFC 8881 §8.4.2.1).
func (e *Era) MayReclaim(epoch int) bool { return epoch >= e.client.firstInScope }

// Doubt has the client's state audited, after the server has refused some of it. It returns ErrEraOver.
func (e *Era) Doubt() error {
	e.finish(needAudit)
	return ErrEraOver
}

func (e *Era) isOver() bool { return e.holds.Load()&ended != 0 }

// finish ends the era, and adds to what recovery must do.
func (e *Era) finish(needs need) {
	s := e.session
	s.mu.Lock()
	s.needs |= needs
	before := e.holds.Or(ended)
	ending := before&ended == 0
	if ending {
		close(e.over)
		if before == 0 {
			close(e.drained)
		}
	}
	s.mu.Unlock()
	if ending {
		s.holder.Distrust()
	}
}

// hold keeps recovery from starting until leave, and fails if it is too late for that.
func (e *Era) hold() bool {
	for {
		if holds := e.holds.Load(); holds&ended != 0 {
			return false
		} else if e.holds.CompareAndSwap(holds, holds+1) {
			return true
		}
	}
}

func (e *Era) leave() {
	if e.holds.Add(-1) == ended {
		close(e.drained)
	}
}

func (s *Session) currentEra() *Era { return s.era.Load() }

// Run repeats attempt until the server neither asks for a delay nor needs recovery first. It waits only
// between attempts, so one that lets go of its locks when it fails stands in nobody's way. Runs do not nest.
func (s *Session) Run(ctx context.Context, attempt func(*Era) error) error {
	var backoff nfs.Backoff
	for recoveries := 0; ; {
		era := s.currentEra()
		if !era.hold() {
			if err := s.Await(ctx, era.succeeded); err != nil {
				return err
			}
			continue
		}
		err := attempt(era)
		era.leave()
		switch {
		case err == nil:
			return nil
		case errors.Is(err, ErrRepeat):
			continue
		case errors.Is(err, ErrEraOver):
			if recoveries++; recoveries <= quickRepeats {
				continue
			}
			err = s.pause(ctx, &backoff, nil)
		case Postponed(err):
			err = s.pause(ctx, &backoff, era.over)
		default:
			return err
		}
		if err != nil {
			return err
		}
	}
}

// Do runs a compound that depends on no state.
func (s *Session) Do(ctx context.Context, c *wire.Compound) error {
	return s.Run(ctx, func(era *Era) error { return era.Call(ctx, c, nil) })
}
