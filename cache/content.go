package cache

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// idleLimit is how long written data stays unsent and prefetched data unread.
	idleLimit = 3 * time.Second
	// maxLostNames bounds the names that Close reports.
	maxLostNames = 1000
)

// content is the data of a regular file while it is open here.
type content struct {
	fs   *filesystem
	node *node
	// closed is closed once the last File is, and the hidden name is gone.
	closed chan struct{}

	// end is where the data that is not yet safe ends, or 0 if there is none.
	end atomic.Uint64
	// shown is the largest size that the kernel may hold.
	shown atomic.Uint64
	// extending lets one notice of a new size at a time wait in the kernel.
	extending sync.Mutex
	// epoch moves on when what has been prefetched becomes outdated.
	epoch atomic.Uint32
	// mappable says that the file has been opened in a way that allows a writable shared mapping.
	mappable atomic.Bool

	// Guarded by fs.mu. references counts the Files that have not finished closing.
	references int
	hidden     *hiddenName

	mu sync.Mutex
	// held lists the Files that have not been released.
	held []*file
	// closing counts those that have, and are not yet closed on the server.
	closing int
	writeState
	prefetchState
	lockState
	idle *time.Timer
	// changed, if not nil, is closed at the next progress of a write, change of the locks or release of a File.
	changed chan struct{}
}

// contentFor returns n's content with a new reference.
func (fs *filesystem) contentFor(n *node) *content {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n.content == nil {
		n.content = &content{fs: fs, node: n, closed: make(chan struct{})}
		n.content.shown.Store(n.attr.Size)
		n.references++
		fs.open[n.content] = struct{}{}
		fs.counters.OpenFiles.Inc()
	}
	n.content.references++
	return n.content
}

// unreference ends the content with its last reference.
func (c *content) unreference() {
	fs := c.fs
	var last, hidden bool
	locked(&fs.mu, func() {
		c.references--
		last, hidden = c.references == 0, c.hidden != nil
		if last {
			c.node.content = nil
		}
		if last && hidden {
			c.node.nameLost = c.closed
		}
	})
	switch {
	case last && hidden:
		fs.workers.Go(func() {
			fs.removeHidden(c)
			c.finish()
		})
	case last:
		c.finish()
	}
}

func (c *content) finish() {
	var untold bool
	locked(&c.mu, func() {
		if c.idle != nil {
			c.idle.Stop()
		}
		untold = c.failures > c.failuresTold
	})

	fs := c.fs
	locked(&fs.mu, func() {
		if untold && len(fs.lost) < maxLostNames {
			fs.lost = append(fs.lost, strconv.Quote(c.node.path()))
		}
		delete(fs.open, c)
		fs.counters.OpenFiles.Add(-1)
		fs.unreference(c.node, 1)
	})
	close(c.closed)
}

func (c *content) heldFiles() []*file {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.held)
}

// nextChange needs c.mu.
func (c *content) nextChange() <-chan struct{} {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

// wait releases c.mu until the next change.
func (c *content) wait(ctx context.Context) error {
	changed := c.nextChange()
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// wake needs c.mu.
func (c *content) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// staysOpen reports whether a program has the file open. If none has, it waits for the closing to finish.
func (c *content) staysOpen(ctx context.Context) (bool, error) {
	lag, cancel := context.WithTimeout(ctx, releaseLag)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.held) > 0 {
		if slices.ContainsFunc(c.held, func(f *file) bool { return !f.flushed }) || c.wait(lag) != nil {
			return true, nil
		}
	}
	for c.closing > 0 {
		if err := c.wait(ctx); err != nil {
			return false, err
		}
	}
	return len(c.held) > 0, nil
}

// watchIdle makes sure that what the content holds does not stay for ever. The caller holds c.mu.
func (c *content) watchIdle() {
	if c.idle != nil {
		return
	}
	c.idle = time.AfterFunc(idleLimit, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.idle = nil
		c.demand(committed)
		c.dropIdleBlocks()
		if len(c.blocks) > 0 {
			c.watchIdle()
		}
	})
}

func isGone(err error) bool { return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ESTALE) }
