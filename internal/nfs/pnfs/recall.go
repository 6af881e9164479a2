package pnfs

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
)

const (
	// returnsAtOnce bounds the files whose layouts are given back side by side.
	returnsAtOnce = 16
	// recallRepeat is how soon a server should repeat a recall that was put off.
	recallRepeat = 10 * time.Second
)

// Recall implements session.Layouts (RFC 8881 §12.5.5).
func (c *Client) Recall(recall wire.LayoutRecall) nfs.Status {
	if c.Type() == 0 {
		return nfs.ErrNoMatchingLayout
	}
	fate := returning
	if recall.Changed {
		fate |= revoked
	}
	if recall.Scope == wire.OneFilesystem && recall.FSID != c.root.Attr.FSID {
		return c.forgetAll(fate)
	}
	if recall.Scope != wire.OneFile {
		c.recallMany(recall, fate|returnedInBulk)
		return nfs.OK
	}
	n := c.inodes.Get(recall.File)
	if n == nil || !n.markForReturn(fate, recall.ID) {
		return nfs.ErrNoMatchingLayout
	}
	c.background(func() { _ = n.settle(c.life) })
	return nfs.OK
}

// forgetAll answers the recall of a filesystem that we have no handle to name by. It has the server
// ask again until no layout is held (RFC 8881 §20.3.4), and takes none for long enough that it can.
func (c *Client) forgetAll(fate fate) nfs.Status {
	c.bulkRecalls.Add(1)
	marked := c.markAll(fate)
	if len(marked) == 0 {
		c.bulkRecalls.Add(-1)
		return nfs.ErrNoMatchingLayout
	}
	c.background(func() {
		defer c.bulkRecalls.Add(-1)
		settleAll(c.life, marked)
		select {
		case <-time.After(recallRepeat):
		case <-c.life.Done():
		}
	})
	return nfs.ErrDelay
}

// recallMany ends in a LAYOUTRETURN of the recall's own scope (RFC 8881 §12.5.5.2.1.5).
func (c *Client) recallMany(recall wire.LayoutRecall, fate fate) {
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
