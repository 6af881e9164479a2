package verbs

import (
	"context"
	"os"

	"rdmafs/internal/buf"
	"rdmafs/internal/rdma"
	"rdmafs/internal/rdma/verbs/ibv"
	"rdmafs/internal/rdma/verbs/memlock"
)

// loneAttempts is how often a refused registration is tried while no other transfer holds memory.
const loneAttempts = 3

// pin puts a caller's memory within the device's reach for one transfer. The device
// never sees the Go heap: wrapped memory is always staged.
type pin struct {
	caller buf.Span
	// remote is the access that the registration itself gives the peer. A cached one never does.
	remote ibv.Access
	// exact asks for a registration of nothing but this memory, even without remote access.
	exact bool
	// config is told of registrations and copies.
	config *rdma.Config
	// share is the connection's part of the budget.
	share *memlock.Share

	// memory is what the device sees, retained: the caller's, or other memory that it is copied through if staged.
	memory buf.Span
	staged bool
	mr     *ibv.MR
	// charge is what the transfer takes from the budget, or 0 if mr is in the registration cache.
	charge int
	// Staged memory is some units of the bounce pool, or a stand-in, or else a buffer for this transfer alone.
	bounceUnits  uint64
	wantsStandIn bool
	standIn      *standIn
}

func (c *conn) newPin(memory buf.Span) pin {
	return pin{caller: memory, config: &c.config, share: c.share}
}

func (d *device) localAccess() ibv.Access {
	if d.windows {
		return ibv.LocalWrite | ibv.BindWindows
	}
	return ibv.LocalWrite
}

// planCached reaches p's memory through the registration cache, if it can.
func (d *device) planCached(p *pin) bool {
	if p.remote != 0 || p.exact {
		return false
	}
	if p.mr = d.cache.slabMR(p); p.mr != nil {
		p.memory = p.caller.Retain()
		return true
	}
	return p.caller.Len() <= d.env.copyLimit && d.cache.borrow(p)
}

// planStandIn has p copied through a stand-in, if that is safe and cheaper than a registration.
func (d *device) planStandIn(p *pin) bool {
	size := p.caller.Len()
	safe := p.remote == 0 && (!p.exact || standInSize(size) == size)
	cheaper := size <= d.env.copyLimit || !d.registersCheaply || !p.caller.Pooled()
	if p.wantsStandIn = safe && cheaper; p.wantsStandIn {
		p.charge = wholePages(standInSize(size))
	}
	return p.wantsStandIn
}

// planRegistration has p's memory registered for this transfer alone.
func (p *pin) planRegistration() {
	p.wantsStandIn = false
	if p.caller.Pooled() {
		p.memory = p.caller.Retain()
	} else {
		p.memory, p.staged = buf.Get(p.caller.Len()), true
	}
	p.charge = wholePages(int(ibv.Address(p.memory.Bytes)%uint64(os.Getpagesize())) + p.memory.Len())
}

func totalCharge(pins []*pin) (charge int) {
	for _, p := range pins {
		charge += p.charge
	}
	return charge
}

// plan chooses the cheapest way to reach the memory of each pin.
func (d *device) plan(pins []*pin) {
	for _, p := range pins {
		if !d.planCached(p) && !d.planStandIn(p) {
			p.planRegistration()
		}
	}
	// Stand-ins are larger than their transfers, so those of one call may be too much together.
	for _, p := range pins {
		if p.wantsStandIn && totalCharge(pins) > d.env.budget.TransferRoom() {
			p.planRegistration()
		}
	}
}

// pin makes all of pins reachable or none. Each must then be unpinned, and released.
func (d *device) pin(ctx context.Context, wait memlock.Wait, pins ...*pin) error {
	d.plan(pins)
	charge := totalCharge(pins)
	if charge == 0 {
		return nil
	}
	err := d.reachWithinBudget(ctx, wait, pins, charge)
	if err != nil {
		for _, p := range pins {
			d.release(p)
		}
	}
	return err
}

func (d *device) reachWithinBudget(ctx context.Context, wait memlock.Wait, pins []*pin, charge int) error {
	share := pins[0].share // The pins of one call are one connection's.
	for alone := 0; ; {
		if err := share.Acquire(ctx, charge, wait); err != nil {
			return err
		}
		err := d.reachAll(pins)
		switch {
		case err == nil:
			return nil
		case !refusedToPin(err):
			share.Release(charge)
		case share.Refused(charge):
			continue
		case alone+1 < loneAttempts: // Others may have finished just after the refusal.
			alone++
			continue
		}
		return d.explain("a registration", err)
	}
}

// reachAll carries out the plan of every pin, or of none.
func (d *device) reachAll(pins []*pin) error {
	for i, p := range pins {
		if err := d.reach(p); err != nil {
			for _, earlier := range pins[:i] {
				d.undoReach(earlier)
			}
			return err
		}
	}
	return nil
}

func (d *device) reach(p *pin) (err error) {
	switch {
	case p.wantsStandIn:
		return d.reachThroughStandIn(p)
	case p.charge > 0:
		if p.mr, err = d.register(p.memory.Bytes, d.localAccess()|p.remote); err == nil {
			p.config.Registered()
		}
	}
	return err
}

func (d *device) reachThroughStandIn(p *pin) (err error) {
	size := standInSize(p.caller.Len())
	if p.standIn = d.env.standIns.take(d, size); p.standIn == nil {
		if p.standIn, err = d.env.standIns.add(d, size); err != nil {
			return err
		}
		p.config.Registered()
	}
	p.memory, p.mr, p.staged = p.standIn.memory.Slice(0, p.caller.Len()).Retain(), p.standIn.mr, true
	return nil
}

func (d *device) undoReach(p *pin) {
	switch {
	case p.wantsStandIn:
		d.env.standIns.giveBack(p.standIn)
		p.memory.Release()
		p.memory, p.standIn = buf.Span{}, nil
	case p.charge > 0:
		_ = p.mr.Deregister() // Its key was never given out.
	}
}

// register is the one way to pin memory. The caller has that memory from the budget.
func (d *device) register(memory []byte, access ibv.Access) (*ibv.MR, error) {
	// The device's writes may then pass each other, but not the completion that follows them,
	// and nothing here reads registered memory before it has seen that completion.
	if d.relaxedOrdering {
		access |= ibv.RelaxedOrdering
	}
	d.env.standIns.makeRoom()
	mr, err := d.pd.Register(memory, access)
	if refusedToPin(err) && d.env.standIns.dropIdle() {
		return d.pd.Register(memory, access)
	}
	return mr, err
}

// unpin ends a registration that was made for the transfer. It fails only if the device has.
func (d *device) unpin(p *pin) error {
	if p.charge == 0 || p.wantsStandIn {
		return nil
	}
	defer p.share.Release(p.charge)
	return p.mr.Deregister()
}

// release lets go of the memory. It may be called after the device has been closed.
func (d *device) release(p *pin) {
	if p.bounceUnits != 0 {
		d.cache.giveBack(p.bounceUnits)
	}
	if p.standIn != nil {
		d.env.standIns.giveBack(p.standIn)
		p.share.Release(p.charge)
	}
	p.memory.Release()
}

// discard is unpin and release, for memory whose key the peer never had.
func (d *device) discard(p *pin) {
	_ = d.unpin(p) // A failed device ends its connections by itself.
	d.release(p)
}

// load gives staged memory the caller's bytes.
func (p *pin) load() {
	if p.staged {
		p.config.Copied(copy(p.memory.Bytes, p.caller.Bytes))
	}
}

// store gives the caller the first n bytes of staged memory.
func (p *pin) store(n int) {
	if p.staged {
		p.config.Copied(copy(p.caller.Bytes, p.memory.Bytes[:n]))
	}
}
