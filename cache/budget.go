package cache

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/semaphore"

	"rdmafs/internal/buf"
	"rdmafs/internal/stats"
	"rdmafs/internal/sys/memory"
)

// maxDirectBytes bounds the buffers of reads that programs are waiting for, which last for one call.
const maxDirectBytes = 32 << 20

// budget keeps prefetched and unwritten data within cache_size, and within what the process may have.
type budget struct {
	size, taken atomic.Int64
	used        *stats.Counter
	direct      *semaphore.Weighted
	// Prefetch never waits and takes half at most, so a writer needs only commits to get room.
	prefetched atomic.Int64
	// readers counts the files that have prefetched data, and starved the writers that wait.
	readers, starved atomic.Int64
	relieve          func()
	// Writers wait in turn. The first is told through eased when there may be room.
	turn  *semaphore.Weighted
	eased chan struct{}

	log          *logrus.Logger
	warnShortage sync.Once
}

// newBudget returns a budget that calls relieve when a writer has to wait.
func newBudget(size int64, used *stats.Counter, relieve func(), log *logrus.Logger) *budget {
	b := &budget{
		used: used, direct: semaphore.NewWeighted(maxDirectBytes), relieve: relieve,
		turn: semaphore.NewWeighted(1), eased: make(chan struct{}, 1), log: log,
	}
	b.resize(size)
	return b
}

func (b *budget) resize(size int64) {
	if fits := max(memory.Room()/memory.CacheShare, buf.MaxSize); size > fits {
		b.log.Infof("cache_size is lowered to %s, to fit the limit on this process's memory", humanize.IBytes(uint64(fits)))
		size = fits
	}
	b.size.Store(size)
	b.ease()
}

func (b *budget) tryAcquire(size int64) bool {
	for taken := b.taken.Load(); taken+size <= b.size.Load(); taken = b.taken.Load() {
		if b.taken.CompareAndSwap(taken, taken+size) {
			b.used.Add(size)
			return true
		}
	}
	return false
}

func (b *budget) free(size int) {
	b.used.Add(-int64(size))
	b.taken.Add(-int64(size))
	b.ease()
}

func (b *budget) ease() {
	if b.starved.Load() > 0 {
		select {
		case b.eased <- struct{}{}:
		default:
		}
	}
}

// starve has all written data sent while wait runs.
func (b *budget) starve(wait func() error) error {
	b.starved.Add(1)
	defer b.starved.Add(-1)
	b.relieve()
	return wait()
}

func (b *budget) forWriting(ctx context.Context, n int) (buf.Span, error) {
	if size := int64(buf.Size(n)); b.starved.Load() > 0 || !b.tryAcquire(size) {
		if err := b.starve(func() error { return b.acquire(ctx, size) }); err != nil {
			return buf.Span{}, err
		}
	}
	return b.take(ctx, n, b.free)
}

func (b *budget) acquire(ctx context.Context, size int64) error {
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.turn.Release(1)
	for !b.tryAcquire(size) {
		if err := await(ctx, b.eased); err != nil {
			return err
		}
	}
	return nil
}

// take gets a buffer that the budget has room for. If the process has not, it waits, or calls freed and fails.
func (b *budget) take(ctx context.Context, n int, freed func(size int)) (buf.Span, error) {
	data, shortage := buf.TryGet(n, freed)
	if shortage == nil {
		return data, nil
	}
	b.warnShortage.Do(func() {
		b.log.Warnf("memory is short, so programs wait for their data to reach the server: %v", shortage)
	})
	err := b.starve(func() (err error) {
		data, err = buf.Await(ctx, n, freed)
		return err
	})
	if err != nil {
		freed(buf.Size(n))
	}
	return data, err
}

func (b *budget) forPrefetch(n int) (buf.Span, bool) {
	size := int64(buf.Size(n))
	if b.prefetched.Add(size) > b.size.Load()/2 || b.starved.Load() > 0 || !b.tryAcquire(size) {
		b.prefetched.Add(-size)
		return buf.Span{}, false
	}
	data, shortage := buf.TryGet(n, b.freePrefetched)
	if shortage != nil {
		b.freePrefetched(int(size))
	}
	return data, shortage == nil
}

func (b *budget) freePrefetched(size int) {
	b.prefetched.Add(-int64(size))
	b.free(size)
}

// prefetchShare returns how far ahead one file may read.
func (b *budget) prefetchShare() uint64 { return uint64(b.size.Load() / 2 / max(b.readers.Load(), 4)) }

func (b *budget) forReading(ctx context.Context, n int) (buf.Span, error) {
	if err := b.direct.Acquire(ctx, int64(buf.Size(n))); err != nil {
		return buf.Span{}, err
	}
	return b.take(ctx, n, b.freeDirect)
}

func (b *budget) freeDirect(size int) { b.direct.Release(int64(size)) }
