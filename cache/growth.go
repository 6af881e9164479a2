package cache

import (
	"context"

	"rdmafs/internal/vfs"
)

// When another client adds to a file that is open here, a reply must not be what tells the kernel:
//   - It takes the size first and drops its pages second, so a reader in between gets the zeros that pad the old last page.
//   - It ignores the size if a notice has overtaken the reply, and sendfile(2) and splice(2) do not even ask.
//
// So the pages are dropped, and then a notice raises the size.
// noteShown, withholdGrowth and announceGrowth take a nil content, which is a file that is not open.

// sizes compares a file's size with the kernel's idea of it.
type sizes struct {
	size uint64
	// outgrown says that the kernel may hold a smaller size, and unseen that it does.
	outgrown, unseen bool
}

func (s sizes) inDoubt() bool { return s.outgrown || s.unseen }

func (c *content) growth() sizes {
	c.fs.mu.Lock()
	defer c.fs.mu.Unlock()
	size := c.size()
	return sizes{size: size, outgrown: c.node.outgrown && size > 0, unseen: c.hasUnseenGrowth()}
}

// hasUnseenGrowth needs fs.mu.
func (c *content) hasUnseenGrowth() bool { return c.size() > c.shown.Load() }

// noteSize takes in the size that n is about to be given. The caller holds fs.mu.
func (n *node) noteSize(size uint64, from origin) {
	c := n.content
	if c != nil && c.end.Load() > 0 {
		n.outgrown = n.outgrown || size > c.size()
		return
	}
	n.outgrown = n.outgrown || from == observed && size > n.attr.Size
	if c != nil && size < n.attr.Size {
		c.shown.Store(min(size, c.shown.Load()))
	}
}

// noteShown records that the kernel may take the file to be this long.
func (c *content) noteShown(size uint64) {
	for c != nil {
		if shown := c.shown.Load(); size <= shown || c.shown.CompareAndSwap(shown, size) {
			return
		}
	}
}

// withholdGrowth makes the kernel ignore a new size in the entry that it is waiting for, and ask again.
// The caller holds fs.mu, which is safe: a notice about attributes alone waits for no request.
func (c *content) withholdGrowth() {
	if c == nil || !c.hasUnseenGrowth() {
		return
	}
	if kernel := c.fs.notices.attached(); kernel != nil {
		kernel.DropAttributes(c.node.id)
	}
}

// announceGrowth gives the kernel a size that it has not seen.
// It is not for a request during which the kernel locks a page or holds back writes.
func (c *content) announceGrowth(ctx context.Context) {
	if c != nil && c.growth().unseen {
		c.announceSize(ctx)
	}
}

// announceSize makes sure of the kernel's size if that is in any doubt. The same requests must not call it.
func (c *content) announceSize(ctx context.Context) {
	kernel := c.fs.notices.attached()
	if kernel == nil || !c.growth().inDoubt() {
		return
	}
	// A notice waits for READs, which a caller that is killed during an outage must not.
	done := make(chan struct{})
	c.fs.workers.Go(func() {
		defer close(done)
		c.extending.Lock()
		defer c.extending.Unlock()
		c.extend(kernel)
	})
	_ = await(ctx, done) // Whoever has left needs no size.
}

func (c *content) extend(kernel vfs.Kernel) {
	g := c.growth()
	if !g.inDoubt() {
		return
	}
	c.epoch.Add(1)
	kernel.DropData(c.node.id)
	if c.growth().size < g.size { // It was truncated meanwhile.
		return
	}
	kernel.Extend(c.node.id, g.size)
	c.noteShown(g.size)
	c.fs.mu.Lock()
	defer c.fs.mu.Unlock()
	c.node.outgrown = c.size() > g.size
}
