package pnfs

import (
	"context"

	"golang.org/x/sync/errgroup"

	"rdmafs/internal/nfs/v4/wire"
)

// returnsAtOnce bounds the files whose layouts are given back side by side.
const returnsAtOnce = 16

// Recall implements session.Layouts (RFC 8881 §12.5.5).
func (c *Client) Recall(recall wire.LayoutRecall) bool {
	if c.Type() == 0 {
		return false
	}
	fate := returning
	if recall.Changed {
		fate |= revoked
	}
	if recall.Scope != wire.OneFile {
		c.recallMany(recall, fate|returnedInBulk)
		return true
	}
	n := c.inodes.Get(recall.File)
	if n == nil || !n.markForReturn(fate, recall.ID) {
		return false
	}
	c.background(func() { _ = n.settle(c.life) })
	return true
}

// recallMany ends in a LAYOUTRETURN of the recall's own scope (RFC 8881 §12.5.5.2.1.5).
func (c *Client) recallMany(recall wire.LayoutRecall, fate fate) {
	if recall.FSID != c.root.Attr.FSID { // We have no handle to name that filesystem by.
		recall.Scope = wire.AllFiles
	}
	c.bulkRecalls.Add(1)
	c.forgetDevices()
	marked := c.markAll(fate)
	c.background(func() {
		defer c.bulkRecalls.Add(-1)
		settleAll(c.life, marked)
		compound := wire.On(wire.OpLayoutReturn, nil, c.root.Handle)
		compound.LayoutReturn(c.Type(), recall.Scope, wire.LayoutID{}, nil)
		if err := c.session.Do(c.life, compound); err != nil {
			c.config.Log.Debugf("returning all layouts: %v", err)
		}
	})
}

// Refresh implements session.Layouts. Devices change too seldom for it to be worth finding the layouts that use one.
func (c *Client) Refresh() { c.startAfresh(returning) }

// Expire implements session.Layouts (RFC 8881 §12.7.2, §12.7.4).
func (c *Client) Expire() { c.startAfresh(returning | revoked) }

func (c *Client) startAfresh(fate fate) {
	c.forgetDevices()
	if marked := c.markAll(fate); len(marked) > 0 {
		c.background(func() { settleAll(c.life, marked) })
	}
}

func (c *Client) markAll(fate fate) (marked []*inode) {
	for n := range c.inodes.Values() {
		if n.markForReturn(fate, wire.LayoutID{}) {
			marked = append(marked, n)
		}
	}
	return marked
}

func settleAll(ctx context.Context, inodes []*inode) {
	var group errgroup.Group
	group.SetLimit(returnsAtOnce)
	for _, n := range inodes {
		group.Go(func() error { return n.settle(ctx) })
	}
	_ = group.Wait() // It fails only when ctx ends, and the end of the client takes the layouts with it.
}
