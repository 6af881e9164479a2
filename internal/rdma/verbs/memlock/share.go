package memlock

import (
	"context"
	"fmt"
	"net/netip"
	"os"
)

// Share is one device's part of the memory for transfers. The parts are equal. A device keeps its buffers registered
// between transfers, so devices that took memory from each other would have to register them again each time.
type Share struct {
	budget *Budget
	// device is set if this is a peer's share, which lies within the device's.
	device *Share
	peer   netip.AddrPort

	// These are guarded by budget.mu. users counts a peer's connections.
	held, users int
	peers       map[netip.AddrPort]*Share
}

// NewShare returns a share, which must be closed.
func (b *Budget) NewShare() *Share {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shares++
	return &Share{budget: b, peers: map[netip.AddrPort]*Share{}}
}

// Peer returns the share of one connection's peer within a device's. It must be closed once for each call.
//
// A peer may take all of the device's part but the room for one transfer, if there are others.
// One that has stopped answering keeps what it has until its connections are dropped, and the others go on in that room.
func (s *Share) Peer(address netip.AddrPort) *Share {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	if s.peers[address] == nil {
		s.peers[address] = &Share{budget: s.budget, device: s, peer: address}
	}
	s.peers[address].users++
	return s.peers[address]
}

// Close leaves the share's part to the others. What it holds may be released later.
func (s *Share) Close() {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	s.users--
	switch {
	case s.device == nil:
		b.shares--
	case s.users == 0:
		delete(s.device.peers, s.peer)
	}
	b.serve()
}

// Acquire waits, in line, for the memory of one transfer.
func (s *Share) Acquire(ctx context.Context, bytes int, wait Wait) error {
	b := s.budget
	if bytes > b.TransferRoom() {
		return b.Exhausted(fmt.Sprintf("a transfer of %d KiB", bytes>>10))
	}
	return b.take(ctx, claim{bytes: bytes, share: s}, wait)
}

// Release returns what Acquire gave.
func (s *Share) Release(bytes int) {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ceiling = min(b.ceiling+os.Getpagesize(), b.limit) // Whatever caused a refusal may have passed.
	b.give(claim{bytes: bytes, share: s})
}

// Refused is Release for memory that the kernel would not pin. It holds transfers to
// their present total, and reports whether any are under way that will free memory.
func (s *Share) Refused(bytes int) (othersHold bool) {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	others := b.transfers - bytes
	b.ceiling = others
	b.give(claim{bytes: bytes, share: s})
	return others > 0
}

// add counts bytes as held, for a peer's device too.
func (s *Share) add(bytes int) {
	for ; s != nil; s = s.device {
		s.held += bytes
	}
}

// exceeded returns the share that has no room for the claim, or nil. A share's only transfer always fits, however small its part.
func (c claim) exceeded() *Share {
	for s := c.share; s != nil; s = s.device {
		b := s.budget
		room, isShared := (b.limit-b.longTerm)/max(b.shares, 1), b.shares > 1
		if s.device != nil {
			room, isShared = room-min(usualTransfer+raggedPages*os.Getpagesize(), b.TransferRoom()), len(s.device.peers) > 1
		}
		if isShared && s.held > 0 && s.held+c.bytes > room {
			return s
		}
	}
	return nil
}
