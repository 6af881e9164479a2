package cache

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rdmafs/cache/internal/pagecache"
	"rdmafs/cache/internal/readahead"
	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/shard"
	"rdmafs/internal/sys/wait"
)

const (
	// siblingsAhead is how many of a directory's next files are fetched, and how many a reader may skip.
	siblingsAhead = 16
	// maxOrdered bounds the directories whose order is worked out, and maxSiblings the files that are held.
	maxOrdered  = 1 << 16
	maxSiblings = 256
)

// siblings holds small files that were fetched because a program is opening those before them in their directory.
// The open revalidates as ever, and uses the data only if the file is unchanged.
type siblings struct {
	count   atomic.Int32
	fetched shard.Map[*node, *sibling]
}

type sibling struct {
	node    *node
	version pagecache.Version
	cancel  context.CancelFunc
	// mu is held until block and expiry are set. Both stay nil if there was no memory.
	mu     sync.Mutex
	block  *readahead.Block
	expiry *time.Timer
}

// walk follows a program that reads a directory's files one after another.
type walk struct {
	// An open that finds mu taken, as during a sort, fetches nothing.
	mu sync.Mutex
	// orders are the listing's and the sorted one, as of a first page and so many names.
	orders [2]sequence
	first  *page
	known  int64
	last   string
	// run counts the opens that have followed one of the orders.
	run int
}

type sequence struct {
	names []string
	index map[string]int
}

func newSequence(names []string) sequence {
	s := sequence{names, make(map[string]int, len(names))}
	for i, name := range names {
		s.index[name] = i
	}
	return s
}

// fetchAfter notes that n is being opened for reading, and fetches the files that are likely to follow it.
func (s *siblings) fetchAfter(who *nfs.Identity, n *node) {
	var l link
	n.with(func() {
		if !n.everOpened {
			l = n.link
		}
	})
	if l.parent == nil {
		return
	}
	d := l.parent.dir
	for _, name := range d.follow(l.name) {
		var b binding
		if d.with(func() { b = d.names[name] }); d.trusts(b.confirmed) && b.node.kind == nfs.Regular && s.count.Load() < maxSiblings {
			s.fetch(who, b.node)
		}
	}
}

// follow returns the names after name, in the order that the latest opens have followed.
func (d *directory) follow(name string) []string {
	w := d.walk.Load()
	if w == nil {
		d.walk.Store(&walk{last: name, known: -1})
		return nil
	}
	if !w.mu.TryLock() {
		return nil
	}
	defer w.mu.Unlock()
	last := w.last
	w.last = name
	// Waiting for the number of names to double keeps the cost of sorting in proportion.
	if known, first := d.size.Load(), d.cachedPage(0); known <= maxOrdered && (known > 2*w.known || first != nil && w.outdatedBy(first)) {
		w.orders, w.first, w.known = [2]sequence{newSequence(d.listed()), newSequence(d.sorted())}, first, known
	}
	for _, o := range w.orders {
		from, hadLast := o.index[last]
		if at, found := o.index[name]; hadLast && found && at > from && at-from <= siblingsAhead {
			w.run++
			return o.names[at+1 : min(at+1+min(w.run-1, siblingsAhead), len(o.names))]
		}
	}
	w.run = 0
	return nil
}

func (w *walk) outdatedBy(first *page) bool {
	return w.first == nil || w.first != first && !w.first.current()
}

// listed returns the names of the cached pages, in the server's order.
func (d *directory) listed() (names []string) {
	for p := d.cachedPage(0); p != nil && len(p.Entries) > 0 && len(names) < maxOrdered; p = d.cachedPage(p.End().Cookie) {
		for i := range p.Entries {
			names = append(names, p.Entries[i].Name)
		}
	}
	return names
}

func (d *directory) sorted() (names []string) {
	d.with(func() { eachLocked(d, d.names, func(name string, _ binding) { names = append(names, name) }) })
	slices.Sort(names)
	return names
}

func (s *siblings) fetch(who *nfs.Identity, n *node) {
	if s.fetched.Get(n) != nil {
		return
	}
	fs := n.fs
	var size uint64
	n.with(func() {
		if !n.everOpened {
			size = n.attr.Size
		}
	})
	if size == 0 || size > uint64(min(readahead.SmallestBlock, fs.limits.MaxRead)) || !n.tryReference() {
		return
	}
	ctx, cancel := context.WithCancel(fs.life)
	e := &sibling{node: n, cancel: cancel}
	e.version, _ = n.kernel.Version()
	if s.count.Add(1); !s.start(ctx, who, e, int(size)) {
		s.drop(e)
	}
}

// start reports false if it has listed e without a block.
func (s *siblings) start(ctx context.Context, who *nfs.Identity, e *sibling, size int) bool {
	n := e.node
	e.mu.Lock()
	defer e.mu.Unlock()
	if !s.fetched.Replace(n, nil, e) {
		e.cancel()
		s.count.Add(-1)
		n.unreference(1)
		return true
	}
	var remote nfs.File
	e.block = readahead.Fetch(&n.fs.reading, 0, size, func(into buf.Span) (filled int) {
		remote, filled = n.readWhole(ctx, who, into)
		return filled
	}, func() {
		if e.cancel(); remote != nil {
			_ = remote.Close(n.fs.life) // It is tried again in the background.
		}
	})
	if e.block != nil {
		e.expiry = time.AfterFunc(readahead.IdleLimit, func() { s.drop(e) })
	}
	return e.block != nil
}

// readWhole opens n, which may earn a delegation that makes the program's own open free, and reads it.
func (n *node) readWhole(ctx context.Context, who *nfs.Identity, into buf.Span) (remote nfs.File, filled int) {
	opened, err := n.openOnServer(ctx, who, nfs.OpenRead)
	if err != nil {
		return nil, 0
	}
	sent := n.fs.calling(ctx)
	result, err := opened.File.Read(ctx, 0, into)
	if n.record(result.Update, sent, observed, err) != nil {
		return opened.File, 0
	}
	return opened.File, result.Count
}

func (e *sibling) started() *readahead.Block {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.block
}

// take returns e's block, for the caller to release, or nil if someone else has it.
func (s *siblings) take(e *sibling) *readahead.Block {
	if !s.fetched.Replace(e.node, e, nil) {
		return nil
	}
	defer e.node.unreference(1)
	s.count.Add(-1)
	block := e.started()
	if block != nil {
		e.expiry.Stop()
	}
	return block
}

func (s *siblings) drop(e *sibling) {
	block := s.take(e)
	if e.cancel(); block != nil {
		block.Release()
	}
}

func (s *siblings) dropAll() {
	for e := range s.fetched.Values() {
		s.drop(e)
	}
}

// await lets a fetch that is under way finish, so that the open does not repeat its calls.
func (s *siblings) await(ctx context.Context, n *node) {
	if e := s.fetched.Get(n); e != nil && e.started() != nil {
		_ = wait.For(ctx, e.block.Ready()) // The open meets the same error.
	}
}

// adopt gives a revalidated open what was fetched before it.
func (s *siblings) adopt(f *file) {
	e := s.fetched.Get(f.node)
	if e == nil {
		return
	}
	if block := s.take(e); block != nil {
		alone := len(f.heldFiles()) == 1
		f.ahead.Adopt(block, func() bool {
			version, _ := f.node.kernel.Version()
			return alone && version == e.version && f.node.lastChangedHere() == 0 && f.written.End() == 0
		})
	}
}
