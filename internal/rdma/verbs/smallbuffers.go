package verbs

import (
	"sync"

	"rdmafs/internal/buf"
	"rdmafs/internal/rdma/verbs/ibv"
)

const (
	// Small buffers have one to smallSizes times smallUnit bytes, and those of one size take at most smallShare.
	smallUnit  = 4 << 10
	smallSizes = 4
	smallShare = 128 << 10
)

// smallBuffer has a registration of its own. On a device that does not check a window's bounds, a window
// on it still opens nothing but the bytes of one call, which is why it serves only regions of its exact size.
type smallBuffer struct {
	memory buf.Span
	mr     *ibv.MR
	home   *smallBuffers
}

// smallBuffers is those of one size.
type smallBuffers struct {
	mu        sync.Mutex
	all, idle []*smallBuffer
}

// borrowSmall stages p in a small buffer, if one of its size is idle or can be made.
func (m *registrationCache) borrowSmall(p *pin, access ibv.Access) bool {
	size := p.caller.Len()
	if size%smallUnit != 0 || size > smallSizes*smallUnit {
		return false
	}
	s := &m.small[size/smallUnit-1]
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) == 0 && ((len(s.all)+1)*size > smallShare || !m.addSmall(s, size, access)) {
		return false
	}
	b := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	p.memory, p.mr, p.staged, p.small = b.memory.Retain(), b.mr, true, b
	return true
}

// addSmall needs s.mu.
func (m *registrationCache) addSmall(s *smallBuffers, size int, access ibv.Access) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refused || wholePages(size) != size || !m.budget.Keep(size) {
		return false
	}
	b := &smallBuffer{memory: buf.Get(size), home: s}
	if b.mr = m.register(b.memory.Bytes, access); b.mr == nil {
		b.memory.Release()
		return false
	}
	s.all, s.idle = append(s.all, b), append(s.idle, b)
	return true
}

func (b *smallBuffer) giveBack() {
	b.home.mu.Lock()
	defer b.home.mu.Unlock()
	b.home.idle = append(b.home.idle, b)
}

func (m *registrationCache) freeSmall() {
	for i := range m.small {
		for _, b := range m.small[i].all {
			_ = b.mr.Deregister()
			m.budget.Drop(b.memory.Len())
			b.memory.Release()
		}
	}
}
