package verbs

import (
	"time"

	"rdmafs/internal/rdma"
)

// free releases whatever the connection has, each thing before those it depends on.
func (c *conn) free() {
	c.channel.Interrupt()
	c.monitor.Wait()
	if c.qp != nil {
		c.id.Disconnect()
		c.stopQueuePair()
	}
	close(c.done)
	c.callers.Wait()
	c.freeQueues()
	if c.device != nil {
		if c.share != c.device.share {
			c.share.Close()
		}
		c.device.close()
	}
	if c.id != nil {
		c.id.Destroy()
	}
	c.channel.Destroy()
	if c.whenFreed != nil {
		c.whenFreed()
	}
	close(c.freed)
}

// stopQueuePair ends every access by the device and the peer.
func (c *conn) stopQueuePair() {
	c.fail(rdma.ErrClosed)
	_ = c.qp.Fail() // If it cannot be stopped, destroying it will do.
	if c.seat.pool.srq != nil {
		c.awaitLastReceive()
	}
	c.drain()
	c.device.unwatch(c)

	// From here on no caller touches the exposures or the send queue, since err is set.
	for _, e := range c.exposures {
		if e.window != nil {
			e.window.Free() // A bound window holds on to its queue pair and its registration.
		}
	}
	for _, window := range c.idleWindows {
		window.Free()
	}
	c.id.DestroyQP()
	c.drain() // Software devices finish flushing only now.
	for _, e := range c.exposures {
		_ = c.device.unpin(&e.pin) // A device that cannot do this is gone.
	}
	for i := range c.sends.count {
		if abandoned := c.sends.mark(i).source; abandoned != nil {
			c.device.discard(abandoned)
		}
	}
}

// awaitLastReceive waits until the buffers that the queue pair took from the SRQ have come back
// as completions. If a card does not say so, they may be lost, and the seat must not pass on.
func (c *conn) awaitLastReceive() {
	patience := time.Second
	if c.device.flushesWhenDestroyed {
		patience = 20 * time.Millisecond // Not all of these send the event.
	}
	select {
	case <-c.lastReceive:
	case <-time.After(patience):
		if !c.device.flushesWhenDestroyed {
			c.pools.retire(c.seat.pool)
		}
	}
}

// freeQueues undoes createQueues, once there is no queue pair.
func (c *conn) freeQueues() {
	if c.qp != nil {
		c.chain.Free()
		c.receives.Free()
	}
	if c.cq != nil {
		c.cq.Destroy()
	}
	if c.ring != nil {
		c.ring.free()
	}
	if c.seat != nil {
		c.pools.leave(c.seat)
	}
}
