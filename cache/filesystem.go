package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/order"
	"rdmafs/internal/options"
	"rdmafs/internal/stats"
	"rdmafs/internal/vfs"
)

// filesystem is one mounted export. It implements vfs.FS.
type filesystem struct {
	ops      *order.Ops
	limits   nfs.Limits
	settings atomic.Pointer[options.Cache]
	log      *logrus.Logger
	counters *stats.Cache
	memory   *budget
	notices  *notices

	born       time.Time
	lastMoment atomic.Int64

	lastLockOwner atomic.Uint64
	claimed       atomic.Bool

	// life ends when the work in the background is abandoned. workers counts that work.
	life    context.Context
	abandon context.CancelFunc
	workers sync.WaitGroup

	// hiding admits one change to the hidden files at a time. It is held across calls.
	hiding chan struct{}

	// mu guards the fields below and those of every node and directory. It is
	// never held across a call, and is taken after a content's mutex.
	mu       sync.Mutex
	nodes    map[vfs.NodeID]*node
	byHandle map[nfs.Handle]*node
	lastID   vfs.NodeID
	// mostNodes is the most that the two tables have held.
	mostNodes int
	inodes    inodeNumbers
	pages     pageQueue
	open      map[*content]struct{}
	early     map[*node]*early
	// forgotChanged is when a node that this mount had changed was last forgotten.
	forgotChanged moment
	// lost names some of the files whose failed writes no program was told about.
	lost []string
}

func newFS(ops nfs.Ops, settings options.Cache, log *logrus.Logger) *filesystem {
	fs := &filesystem{
		limits: ops.Limits(), log: log, counters: &stats.Cache{},
		born:     time.Now(),
		hiding:   make(chan struct{}, 1),
		nodes:    map[vfs.NodeID]*node{},
		byHandle: map[nfs.Handle]*node{},
		open:     map[*content]struct{}{},
	}
	fs.settings.Store(&settings)
	fs.life, fs.abandon = context.WithCancel(context.Background())
	fs.ops = order.New(fs.life, ops)
	fs.memory = newBudget(settings.Size, &fs.counters.MemoryBytes, fs.hurry, log)
	fs.notices = newNotices()
	root := fs.intern(ops.Root(), fs.now())
	root.references = pinnedForGood
	return fs
}

// Reconfigure implements vfs.FS.
func (fs *filesystem) Reconfigure(settings options.Cache) {
	fs.settings.Store(&settings)
	fs.memory.resize(settings.Size)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, n := range fs.nodes {
		if longest := fs.lifetimes(n).Max; n.lifetime > longest {
			n.lifetime = longest
			fs.notices.add(notice{node: n.id})
			if n.dir != nil {
				fs.doubtNames(n)
			}
		}
	}
}

// Path implements vfs.FS.
func (fs *filesystem) Path(id vfs.NodeID) string {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	switch n := fs.nodes[id]; {
	case id == vfs.Root:
		return "."
	case n == nil || len(n.names) == 0:
		return ""
	default:
		return n.path()
	}
}

// Counters returns the cache's live counters.
func (fs *filesystem) Counters() *stats.Cache { return fs.counters }

// Claim implements vfs.FS. The nodes are one kernel's, so no second mount can share them.
func (fs *filesystem) Claim() error {
	if fs.claimed.Swap(true) {
		return errors.New("this cache has already been mounted or closed: make a new one for each mount")
	}
	return nil
}

// moment is a point in time, in nanoseconds since the mount. No two are equal, so they also order events.
type moment int64

func (m moment) add(d time.Duration) moment { return m + moment(d) }

func (fs *filesystem) now() moment {
	clock := int64(time.Since(fs.born))
	for {
		last := fs.lastMoment.Load()
		if next := max(clock, last+1); fs.lastMoment.CompareAndSwap(last, next) {
			return moment(next)
		}
	}
}

// await waits until done is closed. It asks ctx only if it must wait, since that costs a request from the kernel a timer and a goroutine.
func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (fs *filesystem) openContents() []*content {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	all := make([]*content, 0, len(fs.open))
	for c := range fs.open {
		all = append(all, c)
	}
	return all
}

// hurry starts sending and committing everything that has been written.
func (fs *filesystem) hurry() {
	for _, c := range fs.openContents() {
		c.hurry()
	}
}

// Sync returns when everything written so far, through shared mappings too, is safe on the server or has failed.
func (fs *filesystem) Sync(ctx context.Context) error {
	fs.hurry()
	for _, c := range fs.openContents() {
		if err := c.publish(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the files that are still open and waits for their data to reach the
// server. If ctx ends first it drops the data. The error names each file that lost any.
// No other method may be running or be called later.
func (fs *filesystem) Close(ctx context.Context) error {
	fs.claimed.Store(true)
	stop := context.AfterFunc(ctx, fs.abandon)
	defer stop()
	for _, c := range fs.openContents() {
		for _, f := range c.heldFiles() {
			f.Release()
		}
	}
	fs.dropAllEarly()
	_ = fs.ops.Settle(fs.life) // A later mount could not wait for these.
	fs.waitForClosedFiles()
	fs.abandon()
	fs.ops.Wait()
	fs.workers.Wait()
	fs.notices.stop()

	fs.mu.Lock()
	defer fs.mu.Unlock()
	if len(fs.lost) == 0 {
		return nil
	}
	slices.Sort(fs.lost)
	return fmt.Errorf("%w: %s", ErrDataLost, strings.Join(slices.Compact(fs.lost), ", "))
}

func (fs *filesystem) waitForClosedFiles() {
	for _, c := range fs.openContents() {
		<-c.closed
	}
}

// StatFS returns how full the filesystem that holds a node is, and the longest name that it takes.
func (fs *filesystem) StatFS(ctx context.Context, who *nfs.Identity, id vfs.NodeID) (space nfs.Space, maxName int, err error) {
	n, err := fs.node(id)
	if err != nil {
		return nfs.Space{}, 0, err
	}
	if space, err = fs.ops.StatFS(ctx, who, n.handle); fs.outlivesName(n, err) {
		space, err = fs.ops.StatFS(ctx, who, fs.ops.Root().Handle)
	}
	return space, fs.limits.MaxName, fs.checkStale(n, err)
}

// TransferSize returns the size of write that suits the server best.
func (fs *filesystem) TransferSize() int { return fs.limits.MaxWrite }
