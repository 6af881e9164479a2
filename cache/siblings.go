package cache

import (
	"context"
	"maps"
	"slices"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
)

const (
	// siblingsAhead is how many of a directory's next files are fetched, and how many a reader may skip.
	siblingsAhead = 16
	// maxSiblings bounds the directories whose order is worked out, and maxEarly the files that are held.
	maxSiblings = 1 << 16
	maxEarly    = 256
)

// walk follows a program that reads a directory's files one after another. fs.mu guards it.
type walk struct {
	// orders are the listing's and the sorted one, as of when the directory had last changed and so many names.
	orders  [2]sequence
	changed moment
	known   int
	last    string
	// run counts the opens that have followed one of the orders.
	run int
}

type sequence struct {
	names []string
	index map[string]int
}

func newSequence(names []string) sequence {
	o := sequence{names, make(map[string]int, len(names))}
	for i, name := range names {
		o.index[name] = i
	}
	return o
}

// early is a small file that was fetched before it was opened. The
// open revalidates as ever, and uses the data only if the file is unchanged.
type early struct {
	pagesEpoch uint32
	block      *block
	expiry     *time.Timer
	cancel     context.CancelFunc
}

// fetchSiblings notes that n is being opened for reading, and fetches the files that are likely to follow it.
func (fs *filesystem) fetchSiblings(who *nfs.Identity, n *node) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n.opened || len(n.names) == 0 {
		return
	}
	l := n.names[len(n.names)-1]
	d := l.parent.dir
	for _, name := range d.follow(l.name) {
		next := d.current[name].node
		if next != nil && next.kind == nfs.Regular && !next.opened && fs.early[next] == nil && len(fs.early) < maxEarly &&
			next.attr.Size > 0 && next.attr.Size <= uint64(min(smallestBlock, fs.limits.MaxRead)) {
			fs.fetchEarly(who, next)
		}
	}
}

// follow returns the names after name, in the order that the latest opens have followed.
func (d *directory) follow(name string) []string {
	if d.walk == nil {
		d.walk = &walk{last: name, known: -1}
		return nil
	}
	w := d.walk
	last := w.last
	w.last = name
	// Waiting for the number of names to double keeps the cost of sorting in proportion.
	if known := len(d.current); known <= maxSiblings && (known > 2*w.known || w.changed != d.changed && d.pages[0] != nil) {
		w.orders = [2]sequence{newSequence(d.listed()), newSequence(slices.Sorted(maps.Keys(d.current)))}
		w.changed, w.known = d.changed, known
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

// listed returns the names of the cached pages, in the server's order.
func (d *directory) listed() (names []string) {
	for p := d.pages[0]; p != nil && len(p.Entries) > 0 && len(names) < maxSiblings; p = d.pages[p.Entries[len(p.Entries)-1].Cookie] {
		for i := range p.Entries {
			names = append(names, p.Entries[i].Name)
		}
	}
	return names
}

// fetchEarly needs fs.mu.
func (fs *filesystem) fetchEarly(who *nfs.Identity, n *node) {
	data, ok := fs.memory.forPrefetch(int(n.attr.Size))
	if !ok {
		return
	}
	ctx, cancel := context.WithCancel(fs.life)
	e := &early{pagesEpoch: n.pagesEpoch, cancel: cancel, block: &block{data: data, unread: data.Len(), done: make(chan struct{})}}
	e.expiry = time.AfterFunc(idleLimit, func() { fs.dropEarly(n) })
	put(&fs.early, n, e)
	n.references++
	data.Retain()
	fs.workers.Go(func() {
		defer cancel()
		remote, filled := fs.readWhole(ctx, who, n, data)
		e.block.filled = filled
		close(e.block.done)
		data.Release()
		if remote != nil {
			_ = remote.Close(fs.life) // It is tried again in the background.
		}
	})
}

// readWhole opens n, which may earn a delegation that makes the program's own open free, and reads it.
func (fs *filesystem) readWhole(ctx context.Context, who *nfs.Identity, n *node, into buf.Span) (remote nfs.File, filled int) {
	opened, err := fs.openOnServer(ctx, who, n, nfs.OpenRead)
	if err != nil {
		return nil, 0
	}
	sent := fs.now()
	result, err := opened.File.Read(ctx, 0, into)
	if fs.record(n, result.Update, sent, observed, err) != nil {
		return opened.File, 0
	}
	return opened.File, result.Count
}

// takeEarly returns what was fetched of n before it was opened, or nil. The caller releases its data.
func (fs *filesystem) takeEarly(n *node) *early {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	e := fs.early[n]
	if e != nil {
		e.expiry.Stop()
		delete(fs.early, n)
		fs.unreference(n, 1)
	}
	return e
}

func (fs *filesystem) dropEarly(n *node) {
	if e := fs.takeEarly(n); e != nil {
		e.cancel()
		e.block.data.Release()
	}
}

func (fs *filesystem) dropAllEarly() {
	var nodes []*node
	locked(&fs.mu, func() { nodes = slices.Collect(maps.Keys(fs.early)) })
	for _, n := range nodes {
		fs.dropEarly(n)
	}
}

// awaitEarly lets a fetch that is under way finish, so that the open does not repeat its calls.
func (fs *filesystem) awaitEarly(ctx context.Context, n *node) {
	var e *early
	locked(&fs.mu, func() { e = fs.early[n] })
	if e != nil {
		_ = await(ctx, e.block.done) // The open meets the same error.
	}
}

// adoptEarly makes what was fetched before a revalidated open its prefetched data.
func (f *file) adoptEarly() {
	e := f.fs.takeEarly(f.node)
	if e == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	epoch := f.epoch.Load()
	var unchanged bool
	locked(&f.fs.mu, func() { unchanged = e.pagesEpoch == f.node.pagesEpoch && !f.node.changedHere })
	if !unchanged || len(f.held) > 1 || len(f.blocks)+len(f.extents) > 0 {
		e.block.data.Release()
		return
	}
	f.blocksEpoch = epoch
	f.insertBlock(e.block)
}
