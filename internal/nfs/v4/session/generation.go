package session

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
)

// ErrRecovering is the result of a call that did not run because recovery has to come first. Run never returns it.
var ErrRecovering = errors.New("the session is being recovered")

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

// Generation is the time between two recoveries, in which every stateid keeps its meaning.
type Generation struct {
	session *Session
	channel *channel
	client  client
	// recovering marks the generation that recovery has to itself.
	recovering bool
	// over is closed when the generation takes no more calls, drained when its last attempt has
	// ended after that, and succeeded when the next generation has begun.
	over, drained, succeeded chan struct{}

	// holds counts the attempts under way. It has the ended bit from just before over is closed, and then only falls.
	holds atomic.Int64
}

const ended = 1 << 62

func (s *Session) newGeneration(recovering bool) *Generation {
	return &Generation{
		session: s, channel: s.channel.Load(), client: s.client, recovering: recovering,
		over: make(chan struct{}), drained: make(chan struct{}), succeeded: make(chan struct{}),
	}
}

// Client returns the id that owners of state must name.
func (g *Generation) Client() wire.ClientID { return g.client.id }

// Epoch counts the times that the server has forgotten the client's state, as after a restart.
func (g *Generation) Epoch() int { return g.client.epoch }

// MayReclaim reports whether an earlier epoch's state came from a server of this one's scope (RFC 8881 §8.4.2.1).
func (g *Generation) MayReclaim(epoch int) bool { return epoch >= g.client.firstInScope }

// RequestAudit starts a recovery that checks every stateid with TEST_STATEID, after the server has refused one.
// It returns ErrRecovering.
func (g *Generation) RequestAudit() error {
	g.finish(needAudit)
	return ErrRecovering
}

func (g *Generation) isOver() bool { return g.holds.Load()&ended != 0 }

// finish ends the generation, and adds to what recovery must do.
func (g *Generation) finish(needs need) {
	s := g.session
	s.mu.Lock()
	s.needs |= needs
	before := g.holds.Or(ended)
	ending := before&ended == 0
	if ending {
		close(g.over)
		if before == 0 {
			close(g.drained)
		}
	}
	s.mu.Unlock()
	if ending {
		s.holder.ExpireDelegations()
	}
}

// hold keeps recovery from starting until leave, and fails if it is too late for that.
func (g *Generation) hold() bool {
	for {
		if holds := g.holds.Load(); holds&ended != 0 {
			return false
		} else if g.holds.CompareAndSwap(holds, holds+1) {
			return true
		}
	}
}

func (g *Generation) leave() {
	if g.holds.Add(-1) == ended {
		close(g.drained)
	}
}

func (s *Session) currentGeneration() *Generation { return s.gen.Load() }

// Run repeats attempt until the server neither asks for a delay nor needs recovery first. It waits only
// between attempts, so one that lets go of its locks when it fails stands in nobody's way. Runs do not nest.
func (s *Session) Run(ctx context.Context, attempt func(*Generation) error) error {
	var backoff nfs.Backoff
	for recoveries := 0; ; {
		gen := s.currentGeneration()
		if !gen.hold() {
			if err := s.Await(ctx, gen.succeeded); err != nil {
				return err
			}
			continue
		}
		err := attempt(gen)
		gen.leave()
		switch {
		case err == nil:
			return nil
		case errors.Is(err, ErrRepeat):
			continue
		case errors.Is(err, ErrRecovering):
			if recoveries++; recoveries <= quickRepeats {
				continue
			}
			err = s.pause(ctx, &backoff, nil)
		case Postponed(err):
			err = s.pause(ctx, &backoff, gen.over)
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
	return s.Run(ctx, func(gen *Generation) error { return gen.Call(ctx, c, nil) })
}

// RunWithoutDelay is Run for a caller that has another way to go: it returns the server's request to wait.
func (s *Session) RunWithoutDelay(ctx context.Context, attempt func(*Generation) error) error {
	var postponed error
	err := s.Run(ctx, func(gen *Generation) error {
		err := attempt(gen)
		if Postponed(err) {
			postponed, err = err, nil
		}
		return err
	})
	return cmp.Or(err, postponed)
}

// Try is to Do as RunWithoutDelay is to Run.
func (s *Session) Try(ctx context.Context, c *wire.Compound) error {
	return s.RunWithoutDelay(ctx, func(gen *Generation) error { return gen.Call(ctx, c, nil) })
}
