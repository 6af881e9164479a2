package export

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
)

const (
	maxDescriptors = 256
	// sweepInterval is short because an open file keeps its space when another program
	// removes it, and cannot be executed while it is open for writing.
	sweepInterval = time.Second
)

// descriptorKey cannot come to mean another file, since an open descriptor keeps its inode from being reused.
type descriptorKey struct {
	id      objectID
	writing bool
}

// descriptor is an open file that calls share. Keeping it preserves the kernel's readahead and its record of write errors.
type descriptor struct {
	key descriptorKey
	fd  int
	// dirty is set after a write and cleared before a sync.
	dirty atomic.Bool
	// references counts the cache and each call.
	references atomic.Int32
	// idle is set by a sweep and cleared by use, under the cache's lock.
	idle bool
}

type descriptorCache struct {
	export  *Export
	stopped chan struct{}
	sweeper sync.WaitGroup

	mu   sync.Mutex
	open map[descriptorKey]*descriptor
}

func (c *descriptorCache) start(e *Export) {
	c.export, c.stopped, c.open = e, make(chan struct{}), map[descriptorKey]*descriptor{}
	c.sweeper.Go(func() {
		ticker := time.NewTicker(sweepInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				c.sweep(false)
			case <-c.stopped:
				c.sweep(true)
				return
			}
		}
	})
}

func (c *descriptorCache) stop() {
	close(c.stopped)
	c.sweeper.Wait()
}

// sweep drops all descriptors, or those that nobody used since the sweep before.
func (c *descriptorCache) sweep(all bool) {
	var dropped []*descriptor
	c.mu.Lock()
	for key, d := range c.open {
		if d.idle || all {
			delete(c.open, key)
			dropped = append(dropped, d)
		}
		d.idle = true
	}
	c.mu.Unlock()
	for _, d := range dropped {
		c.release(d)
	}
}

// find returns a descriptor to release, or nil.
func (c *descriptorCache) find(key descriptorKey) *descriptor {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.open[key]
	if d != nil {
		d.idle = false
		d.references.Add(1)
	}
	return d
}

// add takes over fd and returns a descriptor to release.
func (c *descriptorCache) add(key descriptorKey, fd int) *descriptor {
	d := &descriptor{key: key, fd: fd}
	d.references.Store(2)
	c.mu.Lock()
	displaced := c.open[key]
	if displaced == nil && len(c.open) >= maxDescriptors {
		for _, displaced = range c.open {
			if !displaced.dirty.Load() {
				break
			}
		}
		delete(c.open, displaced.key)
	}
	c.open[key] = d
	c.mu.Unlock()
	if displaced != nil {
		c.release(displaced)
	}
	return d
}

// forget drops the descriptors of a file that has no name left, so that its space is freed.
func (c *descriptorCache) forget(id objectID) {
	for _, key := range [...]descriptorKey{{id, false}, {id, true}} {
		c.mu.Lock()
		d := c.open[key]
		delete(c.open, key)
		c.mu.Unlock()
		if d != nil {
			d.dirty.Store(false)
			c.release(d)
		}
	}
}

func (c *descriptorCache) release(d *descriptor) {
	if d.references.Add(-1) > 0 {
		return
	}
	// Once it is closed the kernel may forget a failed write, and a later COMMIT would succeed.
	if d.dirty.Load() {
		_ = c.export.syncDescriptor(d) // A failure changes the verifier, which is how clients learn of it.
	}
	closeFD(d.fd)
}

// descriptor returns one to release, for a regular file or a directory.
func (o *Object) descriptor(writing bool) (*descriptor, error) {
	key, flags := descriptorKey{o.id, writing}, unix.O_RDONLY
	if d := o.export.descriptors.find(key); d != nil {
		return d, nil
	}
	if writing {
		flags = unix.O_WRONLY
	}
	fd, err := o.reopen(flags)
	if errors.Is(err, unix.EACCES) && o.Attr.Type == nfs.Regular && o.Attr.UID == o.export.user && !o.export.readOnly {
		fd, err = o.openAsOwner(flags)
	}
	if err != nil {
		return nil, err
	}
	return o.export.descriptors.add(key, fd), nil
}

// reopen does not wait for another program to give up a lease on the file, but fails with EAGAIN.
func (o *Object) reopen(flags int) (int, error) {
	return unix.Open(process.DescriptorPath(o.fd), flags|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

// openAsOwner lets the owner past the mode bits (RFC 1813 §4.4): the server cannot know that a client
// opened the file before it became read-only. Without privileges that takes lifting them for a moment.
func (o *Object) openAsOwner(flags int) (int, error) {
	o.export.modes.Lock()
	defer o.export.modes.Unlock()
	var stat unix.Stat_t
	if err := unix.Fstat(o.fd, &stat); err != nil {
		return -1, err
	}
	mode := stat.Mode & nfs.ModeMask
	if unix.Chmod(process.DescriptorPath(o.fd), mode|unix.S_IRUSR|unix.S_IWUSR) != nil {
		return -1, unix.EACCES
	}
	fd, err := o.reopen(flags)
	if restoreErr := unix.Chmod(process.DescriptorPath(o.fd), mode); restoreErr != nil && err == nil {
		closeFD(fd)
		return -1, restoreErr
	}
	return fd, err
}
