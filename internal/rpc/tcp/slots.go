package tcp

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"rdmafs/internal/stats"
)

// maxInFlight bounds a client's unanswered calls. The last slot is for urgent ones.
const maxInFlight = 128

// slots admits calls in the order that they arrive, urgent ones first.
type slots struct {
	counters *stats.Link

	// demand counts the callers that have a slot or wait for one.
	demand atomic.Int32

	mu   sync.Mutex
	used int
	// A waiter's channel is closed once it owns a slot.
	urgent, ordinary []chan struct{}
}

// acquire reports whether it got a slot before ctx or ended was done.
func (s *slots) acquire(ctx context.Context, ended <-chan struct{}, urgent bool) bool {
	queue, limit := &s.ordinary, maxInFlight-1
	if urgent {
		queue, limit = &s.urgent, maxInFlight
	}
	s.mu.Lock()
	s.demand.Add(1)
	if s.used < limit { // Then nobody of this kind waits: see release.
		s.take()
		s.mu.Unlock()
		return true
	}
	granted := make(chan struct{})
	*queue = append(*queue, granted)
	s.mu.Unlock()
	s.counters.CreditWaits.Inc()

	select {
	case <-granted:
		return true
	case <-ctx.Done():
	case <-ended:
	}
	s.mu.Lock()
	place := slices.Index(*queue, granted)
	if place >= 0 {
		*queue = slices.Delete(*queue, place, place+1)
		s.demand.Add(-1)
	}
	s.mu.Unlock()
	if place < 0 {
		s.release()
	}
	return false
}

func (s *slots) take() {
	s.used++
	s.counters.InFlight.Inc()
}

// release hands the slot to the next waiter who may use it.
func (s *slots) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used--
	s.demand.Add(-1)
	s.counters.InFlight.Add(-1)
	queue := &s.urgent
	if len(s.urgent) == 0 && s.used < maxInFlight-1 {
		queue = &s.ordinary
	}
	if len(*queue) > 0 {
		s.take()
		close((*queue)[0])
		*queue = (*queue)[1:]
	}
}

func (s *slots) room() int { return maxInFlight - 1 - int(s.demand.Load()) }
