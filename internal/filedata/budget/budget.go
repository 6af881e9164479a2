// Package budget keeps the buffers of a mount within cache_size, and within what the process may have.
//
// Written data and data that is read ahead share cache_size. Reading ahead never waits and takes half at most, so a
// writer needs only commits to get room: while one waits, the budget is starved, and every file sends what it has.
// The reads that programs are waiting for have a quota of their own, since each lasts for one call.
//
// A file or a server that does not answer can come to hold all of either. Each filesystem therefore has a small
// Reserve beyond them, on which its other files go on.
package budget

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"

	"rdmafs/internal/buf"
	"rdmafs/internal/stats"
	"rdmafs/internal/sys/memory"
	"rdmafs/internal/sys/wait"
)

// readingPerProcessor sizes the quota of the reads in progress.
const readingPerProcessor = 16 << 20

// Budget is the memory of one mount.
type Budget struct {
	cache, reading *quota
	used           *stats.Counter
	readAhead      atomic.Int64
	// Readers counts the files that hold data which was read ahead.
	Readers atomic.Int64
	// starved counts those who wait for written data to be freed, and short those of them who wait for the process's memory.
	starved, short atomic.Int64
	// reserves holds a *Reserve for each nfs.FSID.
	reserves sync.Map
	relieve  func()
	// These are made once, as a method value would be allocated for each buffer.
	freeCached, freeReadAhead, freeReading func(size int)

	log          *logrus.Logger
	warnShortage sync.Once
}

// New returns a budget that counts its use in used, and calls relieve when it becomes starved.
func New(size int64, used *stats.Counter, relieve func(), log *logrus.Logger) *Budget {
	b := &Budget{cache: newQuota(), reading: newQuota(), used: used, relieve: relieve, log: log}
	b.freeCached = func(size int) {
		b.used.Add(-int64(size))
		b.cache.give(int64(size))
	}
	b.freeReadAhead = func(size int) {
		b.readAhead.Add(-int64(size))
		b.freeCached(size)
	}
	b.freeReading = func(size int) { b.reading.give(int64(size)) }
	b.reading.resize(int64(runtime.NumCPU()) * readingPerProcessor)
	b.Resize(size)
	return b
}

// ForTransfer returns a budget of written data alone, for one transfer of the engine.
func ForTransfer(size int64, relieve func()) *Budget {
	b := &Budget{cache: newQuota(), used: &stats.Counter{}, relieve: relieve}
	b.freeCached = func(size int) { b.cache.give(int64(size)) }
	b.warnShortage.Do(func() {})
	b.cache.resize(size)
	return b
}

// Resize changes cache_size.
func (b *Budget) Resize(size int64) {
	if fits := max(memory.RoomForMount()/memory.CacheShare, buf.MaxSize); size > fits {
		b.log.Infof("cache_size is lowered to %s, to fit the limit on this process's memory", humanize.IBytes(uint64(fits)))
		size = fits
	}
	b.cache.resize(size)
}

// Size returns cache_size.
func (b *Budget) Size() int64 { return b.cache.size.Load() }

// Starved reports whether anyone waits for written data to be freed.
func (b *Budget) Starved() bool { return b.starved.Load() > 0 }

func (b *Budget) starve(until func() error) error {
	defer b.starved.Add(-1)
	if b.starved.Add(1) == 1 {
		b.relieve()
	}
	return until()
}

// IsShort reports whether anyone waits because the process is out of memory.
func (b *Budget) IsShort() bool { return b.short.Load() > 0 }

// IsStuck reports whether ForWriting has given up, and no room has come since.
func (b *Budget) IsStuck() bool { return b.cache.stuck.Load() }

// ForWriting waits for room for a buffer of written data, which freed gives back. If mayGiveUp is true, it may fail with ErrStuck.
func (b *Budget) ForWriting(ctx context.Context, size int, mayGiveUp bool) (freed func(size int), _ error) {
	if !b.cache.tryTake(int64(size)) {
		if err := b.starve(func() error { return b.cache.take(ctx, int64(size), mayGiveUp) }); err != nil {
			return nil, err
		}
	}
	b.used.Add(int64(size))
	return b.freeCached, nil
}

// ForReading returns a buffer for a read that a program is waiting for.
func (b *Budget) ForReading(ctx context.Context, n int, reserve *Reserve) (_ buf.Span, err error) {
	size, freed := buf.Size(n), b.freeReading
	if !b.reading.tryTake(int64(size)) {
		if err = b.reading.take(ctx, int64(size), true); errors.Is(err, ErrStuck) {
			freed, err = reserve.forReading(ctx, size)
		}
	}
	if err != nil {
		return buf.Span{}, err
	}
	return b.Get(ctx, n, freed)
}

// Get returns a buffer that room has been taken for. If the process has none, it waits, or calls freed and fails.
func (b *Budget) Get(ctx context.Context, n int, freed func(size int)) (buf.Span, error) {
	data, shortage := buf.TryGet(n, freed)
	if shortage == nil {
		return data, nil
	}
	b.warnShortage.Do(func() {
		b.log.Warnf("memory is short, so programs wait for their data to reach the server: %v", shortage)
	})
	wait.Announce(ctx)
	b.short.Add(1)
	defer b.short.Add(-1)
	err := b.starve(func() (err error) {
		data, err = buf.Await(ctx, n, freed)
		return err
	})
	if err != nil {
		freed(buf.Size(n))
	}
	return data, err
}

// ForReadingAhead returns a buffer if there is room to spare.
func (b *Budget) ForReadingAhead(n int) (buf.Span, bool) {
	size := int64(buf.Size(n))
	if b.readAhead.Add(size) > b.Size()/2 || b.Starved() || !b.cache.tryTake(size) {
		b.readAhead.Add(-size)
		return buf.Span{}, false
	}
	b.used.Add(size)
	data, shortage := buf.TryGet(n, b.freeReadAhead)
	if shortage != nil {
		b.freeReadAhead(int(size))
	}
	return data, shortage == nil
}

// ReadAheadShare returns how far ahead one file may read.
func (b *Budget) ReadAheadShare() uint64 { return uint64(b.Size() / 2 / max(b.Readers.Load(), 4)) }
