// Package pagecache knows what the kernel has cached of a mount, and alone sends it invalidations.
//
// The kernel takes locks for an invalidation that it also holds during requests, so most are sent in the background.
// They go in lanes, each with a goroutine while it has work: one for each directory's names, one for each file's pages,
// and one each for all attributes and all evictions. A lane that waits thus holds up only its own file. A lane is a set,
// so what the kernel holds bounds it.
package pagecache

import (
	"context"
	"sync"
	"sync/atomic"

	"rdmafs/internal/sys/wait"
	"rdmafs/internal/vfs"
)

// Kernel is the kernel of one mount. The zero value has none attached, and drops what it is given.
type Kernel struct {
	attached atomic.Pointer[vfs.Kernel]
	senders  sync.WaitGroup

	// mu is taken only when something has changed behind the kernel's back. Nothing is locked under it.
	mu    sync.Mutex
	lanes map[laneID]*lane
}

type subject uint8

const (
	attributes subject = iota
	pages
	names
	evictions
)

// laneID has no node for the attributes and the evictions.
type laneID struct {
	subject subject
	node    vfs.NodeID
}

// invalidation is of a node, of a name, or of the names that leases yields.
type invalidation struct {
	node   vfs.NodeID
	name   vfs.Name
	leases Leases
	// A length of 0 stands for all pages.
	offset uint64
	length int
}

type lane struct {
	pending map[invalidation]struct{}
	// sent is closed when the batch that is being sent has been, and next when pending has.
	sent, next chan struct{}
}

// Leases is a directory whose names the kernel may use without asking.
type Leases interface {
	// TakeOutdated returns the leased names that are no longer trusted, and forgets their leases.
	TakeOutdated() []string
}

// Attach sets the kernel to keep in step.
func (k *Kernel) Attach(kernel vfs.Kernel) { k.attached.Store(&kernel) }

// Detach returns when nothing more is being sent.
func (k *Kernel) Detach() {
	k.detach()
	k.senders.Wait()
}

func (k *Kernel) detach() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.attached.Store(nil)
}

func (k *Kernel) kernel() vfs.Kernel {
	if attached := k.attached.Load(); attached != nil {
		return *attached
	}
	return nil
}

// ExpireName makes the next use of a name look it up again.
func (k *Kernel) ExpireName(name vfs.Name) { k.add(laneID{names, name.Dir}, invalidation{name: name}) }

// ExpireNames is ExpireName for each of a directory's outdated names.
func (k *Kernel) ExpireNames(dir vfs.NodeID, leases Leases) {
	k.add(laneID{names, dir}, invalidation{name: vfs.Name{Dir: dir}, leases: leases})
}

// Evict asks for a node, which has this name, to be forgotten if nothing uses it.
func (k *Kernel) Evict(id vfs.NodeID, name vfs.Name) {
	k.add(laneID{subject: evictions}, invalidation{node: id, name: name})
}

// AwaitNames waits for a directory's names that have been expired so far. The request must not hold the directory's lock.
func (k *Kernel) AwaitNames(ctx context.Context, dir vfs.NodeID) {
	k.awaitLane(ctx, laneID{names, dir})
}

func (k *Kernel) awaitLane(ctx context.Context, id laneID) {
	if sent := k.whenSent(id); sent != nil {
		_ = wait.For(ctx, sent) // Whoever has left needs nothing sent.
	}
}

// IsExpiring reports whether the kernel has yet to hear of some of a directory's names.
func (k *Kernel) IsExpiring(dir vfs.NodeID) bool { return k.whenSent(laneID{names, dir}) != nil }

func (k *Kernel) whenSent(id laneID) <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch l := k.lanes[id]; {
	case l == nil:
		return nil
	case len(l.pending) > 0:
		return l.next
	default:
		return l.sent
	}
}

func (k *Kernel) add(id laneID, i invalidation) {
	k.mu.Lock()
	defer k.mu.Unlock()
	kernel := k.kernel()
	if kernel == nil {
		return
	}
	if k.lanes == nil {
		k.lanes = map[laneID]*lane{}
	}
	if k.lanes[id] == nil {
		k.lanes[id] = &lane{pending: map[invalidation]struct{}{}, sent: make(chan struct{}), next: make(chan struct{})}
		k.senders.Go(func() {
			for batch := k.take(id); batch != nil; batch = k.take(id) {
				for i := range batch {
					i.send(kernel, id.subject)
				}
			}
		})
	}
	k.lanes[id].pending[i] = struct{}{}
}

// take returns a lane's next batch, or ends the lane.
func (k *Kernel) take(id laneID) map[invalidation]struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	l := k.lanes[id]
	close(l.sent)
	if len(l.pending) == 0 {
		delete(k.lanes, id)
		return nil
	}
	batch := l.pending
	*l = lane{pending: map[invalidation]struct{}{}, sent: l.next, next: make(chan struct{})}
	return batch
}

func (i invalidation) send(kernel vfs.Kernel, of subject) {
	switch {
	case of == attributes:
		kernel.DropAttributes(i.node)
	case of == pages:
		if i.length > 0 {
			kernel.DropRange(i.node, i.offset, i.length)
		} else {
			kernel.DropData(i.node)
		}
	case of == evictions:
		kernel.Evict(i.node, i.name)
	case i.leases == nil:
		kernel.ExpireName(i.name)
	default:
		for _, i.name.Name = range i.leases.TakeOutdated() {
			kernel.ExpireName(i.name)
		}
	}
}

// sendAndWait sends on another goroutine. An invalidation of pages waits for READs, which a caller that is killed during an outage must not.
func (k *Kernel) sendAndWait(ctx context.Context, send func(vfs.Kernel)) error {
	sent := make(chan struct{})
	if !k.start(func(kernel vfs.Kernel) {
		defer close(sent)
		send(kernel)
	}) {
		return nil
	}
	return wait.For(ctx, sent)
}

func (k *Kernel) start(send func(vfs.Kernel)) (attached bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	kernel := k.kernel()
	if kernel != nil {
		k.senders.Go(func() { send(kernel) })
	}
	return kernel != nil
}
