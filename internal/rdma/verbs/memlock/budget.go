// Package memlock shares out the memory that a process may pin.
//
// Connections reserve memory for as long as they last, devices keep some as a
// cache, and transfers queue for the rest. The first two never take the room of
// the largest transfer, so a transfer waits only for other transfers.
package memlock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"rdmafs/internal/buf"
	"rdmafs/internal/rdma"
)

const (
	// Connections is how many connections are sure of a share.
	Connections = 16
	// ample is the limit from which a large part may be kept registered.
	ample = 64 << 20
	// usualTransfer is the default rsize and wsize.
	usualTransfer = 1 << 20
	// raggedPages allows for the partial pages at the ends of a transfer's regions.
	raggedPages = 8
)

// ErrStopped ends a wait whose Stop channel was closed.
var ErrStopped = errors.New("stopped waiting for locked memory")

// Budget accounts for one limit. Its methods may be called concurrently.
type Budget struct {
	limit int

	mu sync.Mutex
	// longTerm is what connections and caches hold or are queued for. bonus and kept are parts of it.
	longTerm, bonus, kept int
	used                  int
	// transfers is the part of used that will soon be free. It stays under ceiling, which Refused lowers.
	transfers, ceiling int
	// shares counts those that are open.
	shares int
	queue  []*claim
}

type claim struct {
	bytes int
	// share is nil unless the claim is a transfer's.
	share   *Share
	granted chan struct{}
}

// Wait says how to wait. Its fields may be nil.
type Wait struct {
	Stop <-chan struct{}
	// Began is called when the memory is not there at once.
	Began func()
}

// New returns a budget of limit bytes.
func New(limit int) *Budget { return &Budget{limit: limit, ceiling: limit} }

// MaxTransfer is the largest payload that can always be pinned.
func (b *Budget) MaxTransfer() int { return min(b.limit/4, buf.MaxSize) }

// TransferRoom is the most that one transfer may acquire.
func (b *Budget) TransferRoom() int { return b.MaxTransfer() + raggedPages*os.Getpagesize() }

func (b *Budget) longTermRoom() int { return b.limit - b.TransferRoom() - b.longTerm }

// Exhausted returns the error for a need that the limit cannot meet.
func (b *Budget) Exhausted(need string) error {
	if b.limit == Unlimited {
		return fmt.Errorf("%w: no room for %s; the machine or the RDMA device is short of memory", rdma.ErrLockedMemory, need)
	}
	return fmt.Errorf("%w: no room for %s within %d KiB; raise `ulimit -l` (memlock in limits.conf, LimitMEMLOCK in systemd)",
		rdma.ErrLockedMemory, need, b.limit>>10)
}

// Reservation is a connection's memory.
type Reservation struct {
	budget       *Budget
	bytes, bonus int
}

// Reserve takes memory for a connection. fit is offered an allowance, and returns the
// cost of the largest connection within it or else of the smallest possible.
//
// Three eighths of the limit are equal shares, and another eighth goes to whoever comes first.
func (b *Budget) Reserve(ctx context.Context, fit func(allowance int) int, wait Wait) (Reservation, error) {
	share := b.limit / 8 * 3 / Connections
	b.mu.Lock()
	share = max(share, fit(0))
	bytes := fit(min(share+b.limit/8-b.bonus, b.longTermRoom()))
	if bytes > b.longTermRoom() {
		b.mu.Unlock()
		return Reservation{}, b.Exhausted("another connection")
	}
	r := Reservation{b, bytes, max(bytes-share, 0)}
	b.longTerm += r.bytes
	b.bonus += r.bonus
	b.mu.Unlock()

	if err := b.take(ctx, claim{bytes: bytes}, wait); err != nil {
		r.end(0)
		return Reservation{}, err
	}
	return r, nil
}

// Release returns the memory.
func (r Reservation) Release() { r.end(r.bytes) }

func (r Reservation) end(taken int) {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.longTerm -= r.bytes
	b.bonus -= r.bonus
	b.give(claim{bytes: taken})
}

// Keep takes memory for a cache, if nobody else needs it now or is promised it.
func (b *Budget) Keep(bytes int) bool {
	allowed := b.limit / 16
	if b.limit >= ample {
		allowed = b.limit / 8 * 3
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kept+bytes > allowed || bytes > b.longTermRoom() || len(b.queue) > 0 || !b.admit(claim{bytes: bytes}) {
		return false
	}
	b.longTerm += bytes
	b.kept += bytes
	return true
}

// Drop returns what Keep gave.
func (b *Budget) Drop(bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.longTerm -= bytes
	b.kept -= bytes
	b.give(claim{bytes: bytes})
}

// InUse returns the bytes that have been given out.
func (b *Budget) InUse() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// Spare returns the bytes that have not been given out.
func (b *Budget) Spare() int { return b.limit - b.InUse() }

func (b *Budget) take(ctx context.Context, want claim, wait Wait) error {
	b.mu.Lock()
	if len(b.queue) == 0 && b.admit(want) {
		b.mu.Unlock()
		return nil
	}
	queued := &claim{want.bytes, want.share, make(chan struct{})}
	b.queue = append(b.queue, queued)
	b.serve()
	waits := slices.Contains(b.queue, queued)
	b.mu.Unlock()
	if !waits {
		return nil
	}
	if wait.Began != nil {
		wait.Began()
	}

	err := ErrStopped
	select {
	case <-queued.granted:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-wait.Stop:
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.Index(b.queue, queued); i >= 0 {
		b.queue = slices.Delete(b.queue, i, i+1)
		want.bytes = 0
	}
	b.give(want)
	return err
}

func (b *Budget) admit(c claim) bool {
	if b.used+c.bytes > b.limit || c.share != nil && (c.exceeded() != nil || b.transfers > 0 && b.transfers+c.bytes > b.ceiling) {
		return false
	}
	b.used += c.bytes
	if c.share != nil {
		b.transfers += c.bytes
		c.share.add(c.bytes)
	}
	return true
}

// give takes back a claim and serves the queue.
func (b *Budget) give(c claim) {
	b.used -= c.bytes
	if c.share != nil {
		b.transfers -= c.bytes
		c.share.add(-c.bytes)
	}
	b.serve()
}

// serve grants claims in turn. One that waits for its own share holds up only the later ones of that share.
func (b *Budget) serve() {
	var full []*Share
	for i := 0; i < len(b.queue); {
		switch c := b.queue[i]; {
		case c.share != nil && (slices.Contains(full, c.share) || slices.Contains(full, c.share.device)):
			i++
		case c.exceeded() != nil:
			full = append(full, c.exceeded())
		case b.admit(*c):
			close(c.granted)
			b.queue = slices.Delete(b.queue, i, i+1)
		default:
			return
		}
	}
}
