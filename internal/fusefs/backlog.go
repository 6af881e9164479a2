package fusefs

import (
	"sync"
	"sync/atomic"

	"rdmafs/internal/sys/memory"
)

// backlog bounds the writes that wait in the cache, each of which holds a buffer of the largest size. At the bound no
// more requests are read, so their data stays with the programs. These writes wait only for the server, never for a request.
type backlog struct {
	limit int32
	held  atomic.Int32

	mu    sync.Mutex
	eased sync.Cond
}

func newBacklog() *backlog {
	b := &backlog{limit: int32(min(max(memory.RoomForMount()/memory.BacklogShare/maxRequest, 2), 1<<20))}
	b.eased.L = &b.mu
	return b
}

// hold runs a write.
func (b *backlog) hold(write func() error) error {
	b.held.Add(1)
	defer b.release()
	return write()
}

func (b *backlog) release() {
	if b.held.Add(-1) == b.limit-1 {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.eased.Broadcast()
	}
}

func (b *backlog) awaitRoom() {
	if b.held.Load() < b.limit {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.held.Load() >= b.limit {
		b.eased.Wait()
	}
}
