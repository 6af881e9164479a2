package session

import (
	"context"
	"sync/atomic"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/service"
)

// Callbacks answers the server's calls, on behalf of one session at a time.
type Callbacks struct {
	service *service.Service
	session atomic.Pointer[Session]
}

// NewCallbacks returns a handler that refuses every callback until a session is started with it.
func NewCallbacks() *Callbacks {
	c := &Callbacks{}
	compound := func(_ context.Context, call *service.Call) error {
		return wire.ServeCallback(&call.Args, &call.Results, target{c.session.Load()})
	}
	var procedures []service.Procedure
	for _, version := range []uint32{1, 4} { // Servers use 1, and RFC 5661 said 4.
		procedures = append(procedures,
			service.Procedure{Procedure: rpc.Procedure{Program: wire.CallbackProgram, Version: version, Name: "CB_NULL"}, Run: service.Null},
			service.Procedure{Procedure: rpc.Procedure{Program: wire.CallbackProgram, Version: version, Number: 1, Name: "CB_COMPOUND"}, Run: compound})
	}
	c.service = service.New(procedures...)
	return c
}

// Handle implements rpc.Handler.
func (c *Callbacks) Handle(ctx context.Context, peer rpc.Peer, call []byte) rpc.Message {
	return c.service.Handle(ctx, peer, call)
}

func (c *Callbacks) attach(s *Session) {
	if c != nil {
		c.session.Store(s)
	}
}

// target is a wire.CallbackTarget. Its session may be nil, and then admits nothing.
type target struct{ session *Session }

// Admit ignores the sequence number: every operation that we serve is harmless to repeat, and a refusal could lose a recall.
func (t target) Admit(use wire.SlotUse) nfs.Status {
	if t.session == nil {
		return nfs.ErrBadSession
	}
	switch current := t.session.channel.Load(); {
	case current == nil || current.id != use.Session:
		return nfs.ErrBadSession
	case use.Slot != 0:
		return nfs.ErrBadSlot
	default:
		return nfs.OK
	}
}

func (t target) Recall(id wire.StateID, file nfs.Handle) { t.session.holder.Recall(id, file) }
func (t target) RecallAny(keep int)                      { t.session.holder.RecallAny(keep) }

func (t target) RecallSlot(highest uint32) {
	if current := t.session.channel.Load(); current != nil {
		current.shrink(highest)
	}
}

func (t target) RecallLayout(recall wire.LayoutRecall) nfs.Status {
	if layouts := t.session.config.Layouts; layouts != nil {
		return layouts.Recall(recall)
	}
	return nfs.ErrNoMatchingLayout
}

func (t target) RefreshLayouts() {
	if layouts := t.session.config.Layouts; layouts != nil {
		layouts.Refresh()
	}
}
