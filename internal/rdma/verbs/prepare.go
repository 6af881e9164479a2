package verbs

import (
	"context"
	"errors"

	"rdmafs/internal/rdma"
	"rdmafs/internal/rdma/verbs/ibv"
)

const (
	// maxReads is a power of two, because siw rounds its queue of Reads up to one.
	maxReads         = 64
	transportRetries = 7
	// Credits keep receives posted, so a missing one is the peer's fault; 7 would retry for ever.
	rnrRetries = 6
	// inlineBytes is enough for a small call or reply.
	inlineBytes = 220
)

// prepare builds the queues on the ID's device, posts the receives, and returns the terms to offer.
func (c *conn) prepare(ctx context.Context, pools *receivePools) (terms ibv.Terms, err error) {
	if c.device, err = c.env.openDevice(c.id.Context); err != nil {
		return terms, err
	}
	c.share, c.pools = c.device.share, pools
	c.env.standIns.dropIdle() // They may fill the limit, and what the queues pin is only an estimate.
	// A card may pin more than the budget's estimate, and a shallower connection needs less.
	for config := c.config; ; config.Depth = max(config.Depth/2, minDepth) {
		if err = c.createQueues(ctx, config); !errors.Is(err, rdma.ErrLockedMemory) || config.Depth <= minDepth {
			break
		}
		c.freeQueues()
		c.seat, c.ring, c.cq = nil, nil, nil
	}
	if err != nil {
		return terms, err
	}
	d, pool := c.device, c.seat.pool
	c.chain = c.qp.NewChain()
	c.sends = newSendQueue(pool.sizes.sends, pool.sizes.ring, c.config.MaxSend)
	d.watch(c, [3]ibv.Handle{c.qp.Handle(), c.cq.Handle(), pool.srq.Handle()})
	if pool.srq != nil {
		c.receives = pool.srq.NewReceives()
	} else {
		c.receives = c.qp.NewReceives()
		if err := c.seat.postAll(c.receives, c.config.MaxReceive); err != nil {
			return terms, d.explain("a receive", err)
		}
	}

	c.info = rdma.Info{
		Provider: providerName, Device: d.name, Local: c.id.Local(), Remote: c.id.Remote(),
		Depth: pool.sizes.depth, MaxExposure: c.env.budget.MaxTransfer(),
		// Cards refuse to let a peer revoke an ordinary registration.
		RemoteInvalidation: d.windows,
		SendInvalidation:   d.sendsInvalidations,
	}
	terms = ibv.Terms{
		ReadsServed: uint8(min(d.attr.MaxReadsServed, maxReads)), ReadsStarted: uint8(min(d.attr.MaxReadsStarted, maxReads)),
		Retries: transportRetries, RNRRetries: rnrRetries,
	}
	if c.config.PrivateData != nil && ctx.Err() == nil {
		terms.PrivateData = c.config.PrivateData(c.info)
	}
	return terms, ctx.Err()
}

func (c *conn) createQueues(ctx context.Context, config rdma.Config) (err error) {
	d := c.device
	if c.seat, err = c.pools.join(ctx, d, config); err != nil {
		return err
	}
	pool := c.seat.pool
	if c.ring, err = newArena(d, pool.sizes.ring, 0); err != nil {
		return d.explain("send buffers", err)
	}
	if c.cq, err = d.context.NewCQ(pool.sizes.completions, d.vector()); err != nil {
		return d.explain("a completion queue", err)
	}
	c.inline, err = settleInline(func(asked int) (granted int, err error) {
		c.qp, granted, err = c.id.NewQP(d.pd, ibv.QPConfig{CQ: c.cq, SRQ: pool.srq, Sends: pool.sizes.sends, Receives: pool.sizes.receives, Inline: asked})
		return granted, err
	})
	if err != nil {
		return d.explain("a queue pair", err)
	}
	return nil
}

// settleInline creates a queue pair, and returns how much to send inline. The only way to learn a
// device's limit is to ask: most refuse too much, but hns grants less, despite ibv_create_qp(3).
func settleInline(create func(asked int) (granted int, err error)) (int, error) {
	if granted, err := create(inlineBytes); err == nil {
		return min(granted, inlineBytes), nil
	}
	_, err := create(0)
	return 0, err
}
