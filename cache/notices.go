package cache

import (
	"context"
	"sync"

	"rdmafs/internal/vfs"
)

// notice is something that the kernel has to drop: a name in node, or else its attributes and perhaps its data.
type notice struct {
	node vfs.NodeID
	name string
	data bool
	// unused is what the name stands for, if the kernel is to forget that.
	unused vfs.NodeID
}

// notices delivers from its own goroutine, because the kernel takes locks for a notice
// that it also holds during a request. It is a set, so what the kernel holds bounds it.
type notices struct {
	mu      sync.Mutex
	kernel  vfs.Kernel
	pending map[notice]struct{}
	// idle is closed when the goroutine has delivered everything. It is nil while none runs.
	idle chan struct{}
}

func newNotices() *notices { return &notices{pending: map[notice]struct{}{}} }

// Attach sets the kernel to keep in step.
func (fs *filesystem) Attach(kernel vfs.Kernel) {
	fs.notices.mu.Lock()
	defer fs.notices.mu.Unlock()
	fs.notices.kernel = kernel
}

func (q *notices) attached() vfs.Kernel {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.kernel
}

func (q *notices) add(n notice) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.kernel == nil {
		return
	}
	q.pending[n] = struct{}{}
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.deliver(q.kernel)
	}
}

func (q *notices) deliver(kernel vfs.Kernel) {
	for batch := q.take(); batch != nil; batch = q.take() {
		for n := range batch {
			switch {
			case n.unused != 0:
				kernel.Evict(n.unused, vfs.Name{Dir: n.node, Name: n.name})
			case n.name != "":
				kernel.ExpireName(vfs.Name{Dir: n.node, Name: n.name})
			case n.data:
				kernel.DropData(n.node)
			default:
				kernel.DropAttributes(n.node)
			}
		}
	}
}

func (q *notices) take() map[notice]struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) == 0 {
		close(q.idle)
		q.idle = nil
		return nil
	}
	batch := q.pending
	q.pending = map[notice]struct{}{}
	return batch
}

// drain waits until everything has been delivered. Only a request for which the kernel holds no lock may.
func (q *notices) drain(ctx context.Context) {
	var idle chan struct{}
	locked(&q.mu, func() { idle = q.idle })
	if idle != nil {
		_ = await(ctx, idle) // Whoever has left needs nothing delivered.
	}
}

func (q *notices) stop() {
	locked(&q.mu, func() { q.kernel = nil })
	q.drain(context.Background())
}

// announce has the kernel drop n's attributes at once, if they have changed behind its back.
func (fs *filesystem) announce(n *node) {
	var needed bool
	var epoch uint32
	locked(&fs.mu, func() { needed, epoch = n.unannounced || n.mayHideData(), n.pagesEpoch })
	kernel := fs.notices.attached()
	if !needed || kernel == nil {
		return
	}
	kernel.DropAttributes(n.id)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n.unannounced = n.pagesEpoch != epoch
}
