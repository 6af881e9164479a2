package fusefs

import (
	"context"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"rdmafs/internal/buf"
	"rdmafs/internal/sys/memory"
	"rdmafs/internal/sys/process"
	"rdmafs/internal/vfs"
)

// Peer stands in for the kernel and for /proc.
type Peer interface {
	Reply(message []byte) error
	// Notify takes an invalidation, whose header is a part of its own, and returns when that has been obeyed.
	Notify(parts ...[]byte)
	BeingKilled(thread int) bool
	CreatesNothing(thread int) bool
	TruncatorOf(ctx context.Context, thread int) process.Truncator
	SpareMemory(thread int) memory.Spare
}

// Connection serves a volume to a Peer, with no device and no mount.
type Connection struct{ dispatcher *dispatcher }

// Connect returns a connection whose first request must be the kernel's greeting.
func Connect(volume vfs.Volume, peer Peer) *Connection {
	s := newServer(volume)
	f := s.raw
	f.waiters.beingKilled, f.createsNothing, f.truncatorOf = peer.BeingKilled, peer.CreatesNothing, peer.TruncatorOf
	f.kernel, f.readers = &kernel{waiters: &f.waiters, notifyPeer: peer.Notify, spare: peer.SpareMemory, bypassed: volume.Settings.DirectIO}, newReaders[*message](nil)
	f.readers.reading.Store(1) // Each request comes on a goroutine of its own, so no worker is ever called in.
	volume.Attach(f.kernel)
	d := s.newDispatcher(-1)
	d.peer = peer
	return &Connection{d}
}

// Answer returns when the request has been answered.
func (c *Connection) Answer(request []byte) {
	var data []byte
	if opcode(decode[gofuse.InHeader](request).Opcode) == opWrite {
		request, data = request[:writeHeader], request[writeHeader:]
	}
	m := newMessage(len(request))
	copy(m.bytes, request)
	if len(data) > 0 {
		m.data = buf.Get(len(data))
		copy(m.data.Bytes, data)
	}
	c.dispatcher.answer(m)
}

// Close returns when no request uses the volume, and none will again.
func (c *Connection) Close() { c.dispatcher.raw.stop() }
