package cache

import "context"

// What a program stores in a shared mapping stays in the kernel's pages, unseen here, until the kernel writes them.

// publish makes safe on the server all that was written, through shared mappings too. Whatever asks the server about
// a file's content calls it first. It is not for a request during which the kernel locks a page or holds back writes.
func (c *content) publish(ctx context.Context) error {
	if kernel := c.fs.notices.attached(); kernel != nil && c.mappable.Load() {
		// The kernel writes a dirty page before it drops it. That can wait for a READ, which a caller that is killed must not.
		dropped := make(chan struct{})
		c.fs.workers.Go(func() {
			defer close(dropped)
			kernel.DropData(c.node.id)
		})
		if err := await(ctx, dropped); err != nil {
			return err
		}
	}
	return c.flush(ctx, committed)
}

// mayHideData reports whether a file that takes no space on the server could have data in a mapping.
// tar and others take such a file for one hole, and read none of it. The caller holds fs.mu.
func (n *node) mayHideData() bool {
	return n.content != nil && n.content.mappable.Load() && n.attr.Used == 0 && n.attr.Size > 0
}

// publishHiddenData is publish for stat(2), which is too frequent to drop the pages of any other file.
func (fs *filesystem) publishHiddenData(ctx context.Context, n *node) error {
	var c *content
	locked(&fs.mu, func() {
		if n.mayHideData() {
			c = n.content
		}
	})
	if c == nil {
		return nil
	}
	return c.publish(ctx)
}
