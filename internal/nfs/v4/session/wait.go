package session

import (
	"context"
	"errors"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/rpc"
)

// stall tells those who wait for a background call that it has failed, so that a soft mount gives up.
type stall struct {
	done chan struct{}
	err  error
}

func newStall() *stall { return &stall{done: make(chan struct{})} }

func (s *Session) failWaiters(err error) {
	old := s.stall.Swap(newStall())
	old.err = err
	close(old.done)
}

// Await receives from ready, unless ctx ends, the session is closed, or what ready depends on has timed out.
func (s *Session) Await(ctx context.Context, ready <-chan struct{}) error {
	select {
	case <-ready:
		return nil
	default:
	}
	stalled := s.stall.Load()
	select {
	case <-ready:
		return nil
	case <-stalled.done:
		return stalled.err
	case <-ctx.Done():
		return ctx.Err()
	case <-s.life.Done():
		return rpc.ErrClosed
	}
}

// pause waits before a repeat, or until wake is closed.
func (s *Session) pause(ctx context.Context, backoff *nfs.Backoff, wake <-chan struct{}) error {
	select {
	case <-time.After(backoff.Next()):
	case <-wake:
	case <-ctx.Done():
		return ctx.Err()
	case <-s.life.Done():
		return rpc.ErrClosed
	}
	return nil
}

// Interrupted reports whether err leaves open what the server would have said, so that the work has to be tried again.
func Interrupted(err error) bool {
	for _, cause := range []error{ErrRecovering, ErrPending, errRefused, rpc.ErrUnsent, rpc.ErrClosed, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return Postponed(err) || TimedOut(err)
}

// TimedOut reports whether a soft mount has given up on a call.
func TimedOut(err error) bool {
	_, timedOut := errors.AsType[*rpc.TimeoutError](err)
	return timedOut
}

// Persist repeats attempt while the server postpones it. Unlike Run it never waits for recovery, so recovery can use it.
func Persist(ctx context.Context, attempt func() error) error {
	var backoff nfs.Backoff
	for {
		if err := attempt(); !Postponed(err) {
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// Postponed reports whether the server wants the same request again later.
func Postponed(err error) bool { return errors.Is(err, nfs.ErrDelay) || errors.Is(err, nfs.ErrGrace) }
