package buf

import (
	"fmt"
	"math/bits"
	"slices"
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
	// spares is how many freed buffers of each size wait for their next user without being joined to their buddies.
	spares = 64
)

// Slab is one mapping that buffers are cut from.
type Slab struct {
	mapping []byte
	// registered says that a device may know its pages, which must then stay.
	registered atomic.Bool
	// buffers has an entry for each page, which is in use for the first page of a block.
	buffers [1 << topOrder]buffer
}

// Bytes returns the whole mapping, for a registration that is kept. From then on the slab lasts as long as the process.
func (s *Slab) Bytes() []byte {
	s.registered.Store(true)
	return s.mapping
}

// buffer is a block of 2^order pages, aligned to their size within a slab.
type buffer struct {
	slab       *Slab
	freed      func(size int)
	references atomic.Int32
	page       uint16
	// The allocator's mutex guards these. index is a listed block's place in the list of its order.
	order  uint8
	listed bool
	index  int32
}

func (b *buffer) size() int { return 1 << (pageShift + b.order) }

func (b *buffer) bytes() []byte {
	start := int(b.page) << pageShift
	return b.slab.mapping[start : start+b.size() : start+b.size()]
}

// allocator is a buddy allocator, so that memory freed at one size serves every other and the process stays near
// the sum of its users' budgets. A steady load takes its buffers from the spares, and never needs the mutex.
type allocator struct {
	spare         [topOrder + 1][spares]atomic.Pointer[buffer]
	inUse, mapped atomic.Int64

	mu     sync.Mutex
	unused [topOrder + 1][]*buffer
	// idleSlabs is the fewest whole slabs that have been unused since the last Trim.
	idleSlabs int
}

var slabs allocator

// Size returns the memory that a buffer of n bytes occupies.
func Size(n int) int { return 1 << (pageShift + orderOf(n)) }

// InUse returns the bytes in buffers that have not been released.
func InUse() int { return int(slabs.inUse.Load()) }

func orderOf(n int) uint8 { return uint8(bits.Len(uint(max(n, 1)-1) >> pageShift)) }

// allocate maps another slab if it has to, as long as all slabs stay within limit.
func (a *allocator) allocate(n int, limit func() int64) (*buffer, error) {
	if n < 0 || n > MaxSize {
		panic(fmt.Sprintf("buf: a buffer of %d bytes was not checked against MaxSize", n))
	}
	order := orderOf(n)
	b := a.takeSpare(order)
	if b == nil {
		b = a.take(order, nil)
	}
	if b == nil {
		a.joinSpares()
		b = a.take(order, nil)
	}
	if b == nil {
		slab, err := a.newSlab(limit)
		if err != nil {
			return nil, err
		}
		b = a.take(order, slab)
	}
	a.inUse.Add(int64(b.size()))
	return b, nil
}

func (a *allocator) takeSpare(order uint8) *buffer {
	for i := range a.spare[order] {
		if slot := &a.spare[order][i]; slot.Load() != nil {
			if b := slot.Swap(nil); b != nil {
				return b
			}
		}
	}
	return nil
}

func (a *allocator) free(b *buffer) {
	a.inUse.Add(-int64(b.size()))
	for i := range a.spare[b.order] {
		if slot := &a.spare[b.order][i]; slot.Load() == nil && slot.CompareAndSwap(nil, b) {
			return
		}
	}
	a.join(b)
}

func (a *allocator) joinSpares() {
	for order := range uint8(topOrder + 1) {
		for range spares {
			b := a.takeSpare(order)
			if b == nil {
				break
			}
			a.join(b)
		}
	}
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
	slab := &Slab{mapping: mapping}
	for page := range slab.buffers {
		slab.buffers[page].slab, slab.buffers[page].page = slab, uint16(page)
	}
	return slab, nil
}

// take cuts a block from the smallest unused one that will do, once a new slab, if there is one, has joined those.
func (a *allocator) take(want uint8, added *Slab) *buffer {
	a.mu.Lock()
	defer a.mu.Unlock()
	if added != nil {
		a.listLocked(&added.buffers[0], topOrder)
	}
	for _, list := range a.unused[want:] {
		if len(list) == 0 {
			continue
		}
		b := list[len(list)-1]
		a.unlistLocked(b)
		for b.order > want {
			b.order--
			a.listLocked(&b.slab.buffers[b.page+1<<b.order], b.order)
		}
		a.idleSlabs = min(a.idleSlabs, len(a.unused[topOrder]))
		return b
	}
	return nil
}

// join lists a block, together with each of its buddies that is unused.
func (a *allocator) join(b *buffer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	order := b.order
	for ; order < topOrder; order++ {
		buddy := &b.slab.buffers[b.page^1<<order]
		if !buddy.listed || buddy.order != order {
			break
		}
		a.unlistLocked(buddy)
		b = &b.slab.buffers[min(b.page, buddy.page)]
	}
	a.listLocked(b, order)
}

func (a *allocator) listLocked(b *buffer, order uint8) {
	b.listed, b.order, b.index = true, order, int32(len(a.unused[order]))
	a.unused[order] = append(a.unused[order], b)
}

func (a *allocator) unlistLocked(b *buffer) {
	list := a.unused[b.order]
	last := list[len(list)-1]
	list[b.index], last.index = last, b.index
	list[len(list)-1], a.unused[b.order], b.listed = nil, list[:len(list)-1], false
}

// Trim gives the kernel back as many slabs as have been unused all the time since the last call.
func Trim() {
	for _, slab := range slabs.takeIdle() {
		_ = unix.Munmap(slab.mapping)
		slabs.mapped.Add(-MaxSize)
	}
}

func (a *allocator) takeIdle() (idle []*Slab) {
	a.joinSpares()
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, b := range slices.Clone(a.unused[topOrder]) {
		if len(idle) < a.idleSlabs && !b.slab.registered.Load() {
			a.unlistLocked(b)
			idle = append(idle, b.slab)
		}
	}
	a.idleSlabs = len(a.unused[topOrder])
	return idle
}
