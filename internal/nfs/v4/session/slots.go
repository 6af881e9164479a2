package session

import (
	"container/list"
	"context"
	"sync"

	"rdmafs/internal/nfs/v4/wire"
)

// channel is one session's fore channel, with its slot table.
// The lowest free slot is used, so that the server can take the others back.
type channel struct {
	id     wire.SessionID
	limits wire.Channel
	// hasBack says that the server agreed to call back.
	hasBack bool

	// exchanges has one for each slot that has been used. It belongs to whoever holds the slot.
	exchanges [maxSlots]*exchange

	mu    sync.Mutex
	slots []slot
	// usable is how many slots the server wants used, and top one more than the highest in use.
	usable, top int
	// waiters is a queue of *waiter, and is empty while a usable slot is free.
	waiters list.List
}

type slot struct {
	// sequence is that of the last call that the server accepted.
	sequence uint32
	busy     bool
	// retired says that the server has had the right to forget sequence (RFC 8881 §2.10.6.1).
	retired bool
}

type waiter struct {
	granted chan struct{}
	ticket  ticket
}

// ticket is the right to make one call, until it is released.
type ticket struct {
	wire.SlotUse
	highest uint32
}

func newChannel(created wire.Created) *channel {
	return &channel{
		id: created.ID, limits: created.Fore, hasBack: created.BackChannel,
		slots: make([]slot, maxSlots), usable: int(min(created.Fore.Slots, maxSlots)),
	}
}

// acquire waits in line for a slot.
func (c *channel) acquire(ctx context.Context, s *Session) (ticket, error) {
	c.mu.Lock()
	if t, free := c.take(); free {
		c.mu.Unlock()
		return t, nil
	}
	w := &waiter{granted: make(chan struct{})}
	place := c.waiters.PushBack(w)
	c.mu.Unlock()

	err := s.Await(ctx, w.granted)
	if err == nil {
		return w.ticket, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-w.granted:
		c.free(w.ticket)
	default:
		c.waiters.Remove(place)
	}
	return ticket{}, err
}

// take needs c.mu.
func (c *channel) take() (t ticket, free bool) {
	for i := range c.slots[:c.usable] {
		if s := &c.slots[i]; !s.busy {
			s.busy, c.top = true, max(c.top, i+1)
			return ticket{wire.SlotUse{Session: c.id, Sequence: s.sequence + 1, Slot: uint32(i)}, uint32(c.top - 1)}, true
		}
	}
	return ticket{}, false
}

// free needs c.mu.
func (c *channel) free(t ticket) {
	c.slots[t.Slot].busy = false
	for c.top > 0 && !c.slots[c.top-1].busy {
		c.top--
	}
	for c.waiters.Len() > 0 {
		next, free := c.take()
		if !free {
			return
		}
		w := c.waiters.Remove(c.waiters.Front()).(*waiter)
		w.ticket = next
		close(w.granted)
	}
}

// release frees a slot. spent says that the server has accepted a call under the ticket.
func (c *channel) release(t ticket, spent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if spent {
		c.slots[t.Slot].sequence, c.slots[t.Slot].retired = t.Sequence, false
	}
	c.free(t)
}

// resize follows the highest slot that the server accepts, and the highest that it would like used.
func (c *channel) resize(highest, target uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := int(min(highest, maxSlots-1)) + 1
	for i := kept; i < maxSlots && c.slots[i].sequence != 0; i++ {
		c.slots[i].retired = true
	}
	c.usable = min(kept, int(min(target, maxSlots-1))+1)
}

// shrink stops the use of the slots above target, until a reply says otherwise.
func (c *channel) shrink(target uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.usable = min(c.usable, int(min(target, maxSlots-1))+1)
}

// restart takes a slot back to its first sequence number, if the server may have done the same.
func (c *channel) restart(t ticket) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.slots[t.Slot]
	if !s.retired {
		return false
	}
	s.sequence, s.retired = 0, false
	return true
}
