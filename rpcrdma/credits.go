package rpcrdma

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"rdmafs/internal/stats"
)

// reserveFrom is the limit from which one credit is kept for urgent calls (RFC 8267 §6.7.2).
const reserveFrom = 4

// credits keeps the calls in flight within the server's grant (RFC 8166 §3.3.1).
//
// A call acquires a credit, exposes its memory, and spends the credit as it is sent. The
// reply settles it. Memory is thus never held by a call that still needs a credit, and a
// spent credit needs only the server to come back: the two waits cannot form a cycle.
type credits struct {
	ceiling  int
	counters *stats.Link

	// spare is what room returns, as of the last unlock.
	spare atomic.Int32

	mu    sync.Mutex
	limit int
	// held counts the credits that have been acquired, and spent those of them that are in flight.
	held, spent int
	// urgent and ordinary are oldest first. A waiter's channel is closed when it has a credit, or err is set.
	urgent, ordinary []chan struct{}
	// settled, if not nil, is closed by the next reply.
	settled chan struct{}
	err     error
}

// newCredits starts with the one credit that every connection has (RFC 8166 §3.3.3).
func newCredits(ceiling int, counters *stats.Link) *credits {
	c := &credits{ceiling: ceiling, counters: counters}
	c.setLimit(1)
	c.spare.Store(1)
	return c
}

func (c *credits) setLimit(limit int) {
	if limit != c.limit {
		c.counters.Credits.Add(int64(limit - c.limit))
		c.limit = limit
	}
}

func (c *credits) unheld(urgent bool) int {
	if urgent || c.limit < reserveFrom {
		return c.limit - c.held
	}
	return c.limit - c.held - 1
}

func (c *credits) room() int { return int(c.spare.Load()) }

func (c *credits) unlock() {
	if waiting := len(c.urgent) + len(c.ordinary); waiting > 0 {
		c.spare.Store(int32(-waiting))
	} else {
		c.spare.Store(int32(max(c.unheld(false), 0)))
	}
	c.mu.Unlock()
}

// acquire waits in line for a credit, which must then be spent or released.
func (c *credits) acquire(ctx context.Context, urgent bool) error {
	c.mu.Lock()
	defer c.unlock()
	if c.err != nil {
		return c.err
	}
	if c.unheld(urgent) > 0 { // Then nobody waits who could have used it.
		c.held++
		return nil
	}
	queue := &c.ordinary
	if urgent {
		queue = &c.urgent
	}
	granted := make(chan struct{})
	*queue = append(*queue, granted)
	c.counters.CreditWaits.Inc()
	if c.await(ctx, granted) {
		return c.err
	}
	if i := slices.Index(*queue, granted); i >= 0 {
		*queue = slices.Delete(*queue, i, i+1)
	} else { // It got a credit as it gave up.
		c.held--
		c.wake()
	}
	return ctx.Err()
}

// await drops the lock until event is closed, or reports false if ctx ends first.
func (c *credits) await(ctx context.Context, event <-chan struct{}) bool {
	c.unlock()
	defer c.mu.Lock()
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}

// spend puts an acquired credit in flight. It waits only if the grant has shrunk since.
func (c *credits) spend(ctx context.Context) error {
	c.mu.Lock()
	defer c.unlock()
	for c.err == nil && c.spent >= c.limit {
		if c.settled == nil {
			c.settled = make(chan struct{})
		}
		if !c.await(ctx, c.settled) {
			return ctx.Err()
		}
	}
	if c.err == nil {
		c.spent++
		c.counters.InFlight.Inc()
	}
	return c.err
}

// release returns a credit that was not spent.
func (c *credits) release() {
	c.mu.Lock()
	defer c.unlock()
	c.held--
	c.wake()
}

// settle returns a spent credit, and takes on the grant that came with the reply.
// A grant of 0 is illegal, and would stop us for ever.
func (c *credits) settle(grant uint32) {
	c.mu.Lock()
	defer c.unlock()
	c.returnSpent(int(min(max(grant, 1), uint32(c.ceiling))))
}

// refund returns a spent credit whose call was not sent after all.
func (c *credits) refund() {
	c.mu.Lock()
	defer c.unlock()
	c.returnSpent(c.limit)
}

func (c *credits) returnSpent(limit int) {
	if c.err != nil {
		return
	}
	c.setLimit(limit)
	c.held--
	c.spent--
	c.counters.InFlight.Add(-1)
	c.wake()
}

// close fails every present and future wait with err.
func (c *credits) close(err error) {
	c.mu.Lock()
	defer c.unlock()
	c.err = err
	c.setLimit(0)
	c.counters.InFlight.Add(int64(-c.spent))
	c.wake()
}

func (c *credits) wake() {
	c.serve(&c.urgent, true)
	c.serve(&c.ordinary, false)
	if c.settled != nil {
		close(c.settled)
		c.settled = nil
	}
}

func (c *credits) serve(queue *[]chan struct{}, urgent bool) {
	for len(*queue) > 0 && (c.err != nil || c.unheld(urgent) > 0) {
		close((*queue)[0])
		*queue = (*queue)[1:]
		c.held++
	}
}
