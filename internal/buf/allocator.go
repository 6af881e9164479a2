package buf

import (
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	pageShift = 12
	topOrder  = 10

	// MaxSize is the size of a slab, and of the largest buffer.
	MaxSize = 1 << (pageShift + topOrder)
	// leastMapped is allowed under any limit, so that a transfer can always be made.
	leastMapped = 2 * MaxSize
)

// Slab is one mapping that buffers are cut from.
type Slab struct {
	mapping []byte
	// freeAt holds, for the first page of each free block, its order and its place in that order's list.
	freeAt [1 << topOrder]struct {
		free  bool
		order uint8
		index int32
	}
}

// Bytes returns the whole mapping.
func (s *Slab) Bytes() []byte { return s.mapping }

// block is 2^order pages, aligned to their size within a slab.
type block struct {
	slab  *Slab
	page  uint16
	order uint8
}

func (b block) size() int { return 1 << (pageShift + b.order) }

func (b block) bytes() []byte {
	start := int(b.page) << pageShift
	return b.slab.mapping[start : start+b.size() : start+b.size()]
}

// allocator is a buddy allocator, so that memory freed at one size serves every
// other and the process stays near the sum of its users' budgets.
type allocator struct {
	mu     sync.Mutex
	unused [topOrder + 1][]block
	inUse  int
	mapped atomic.Int64
}

var slabs allocator

// Size returns the memory that a buffer of n bytes occupies.
func Size(n int) int { return block{order: orderOf(n)}.size() }

// InUse returns the bytes in buffers that have not been released.
func InUse() int {
	slabs.mu.Lock()
	defer slabs.mu.Unlock()
	return slabs.inUse
}

func orderOf(n int) uint8 { return uint8(bits.Len(uint(max(n, 1)-1) >> pageShift)) }

// allocate maps another slab if it has to, as long as all slabs stay within limit.
func (a *allocator) allocate(n int, limit func() int64) (block, error) {
	if n < 0 || n > MaxSize {
		panic(fmt.Sprintf("buf: a buffer of %d bytes was not checked against MaxSize", n))
	}
	if b, found := a.take(orderOf(n), nil); found {
		return b, nil
	}
	slab, err := a.newSlab(limit)
	if err != nil {
		return block{}, err
	}
	b, _ := a.take(orderOf(n), slab)
	return b, nil
}

func (a *allocator) newSlab(limit func() int64) (*Slab, error) {
	if mapped := a.mapped.Add(MaxSize); mapped > leastMapped && mapped > limit() {
		a.mapped.Add(-MaxSize)
		return nil, fmt.Errorf("buffers have the %d MiB that the limit on this process's memory allows them", (mapped-MaxSize)>>20)
	}
	mapping, err := unix.Mmap(-1, 0, MaxSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		a.mapped.Add(-MaxSize)
		return nil, fmt.Errorf("mapping a buffer: %w", err)
	}
	_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) // Only a hint.
	return &Slab{mapping: mapping}, nil
}

// take cuts a block from the smallest unused one that will do, once a new slab, if there is one, has joined those.
func (a *allocator) take(want uint8, added *Slab) (_ block, found bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if added != nil {
		a.list(block{slab: added, order: topOrder})
	}
	for _, list := range a.unused[want:] {
		if len(list) == 0 {
			continue
		}
		b := list[len(list)-1]
		a.unlist(b)
		for b.order > want {
			b.order--
			a.list(block{b.slab, b.page + 1<<b.order, b.order})
		}
		a.inUse += b.size()
		return b, true
	}
	return block{}, false
}

func (a *allocator) free(b block) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inUse -= b.size()
	for b.order < topOrder {
		buddy := block{b.slab, b.page ^ 1<<b.order, b.order}
		if at := b.slab.freeAt[buddy.page]; !at.free || at.order != b.order {
			break
		}
		a.unlist(buddy)
		b = block{b.slab, min(b.page, buddy.page), b.order + 1}
	}
	a.list(b)
}

func (a *allocator) list(b block) {
	at := &b.slab.freeAt[b.page]
	at.free, at.order, at.index = true, b.order, int32(len(a.unused[b.order]))
	a.unused[b.order] = append(a.unused[b.order], b)
}

func (a *allocator) unlist(b block) {
	list, at := a.unused[b.order], &b.slab.freeAt[b.page]
	last := list[len(list)-1]
	list[at.index] = last
	last.slab.freeAt[last.page].index = at.index
	a.unused[b.order] = list[:len(list)-1]
	at.free = false
}
