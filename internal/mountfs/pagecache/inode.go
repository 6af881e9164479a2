package pagecache

import (
	"context"
	"sync"
	"sync/atomic"

	"rdmafs/internal/sys/wait"
	"rdmafs/internal/vfs"
)

// Version counts the changes to a file's data.
type Version uint32

// Inode is what the kernel believes of one object's attributes, size and pages. The methods that take a context
// wait for page locks, so they are not for a request during which the kernel locks a page or holds back writes.
type Inode struct {
	kernel *Kernel
	id     vfs.NodeID
	// extending lets one new size at a time wait in the kernel.
	extending wait.Turn
	// hasDropped says that pages have ever been dropped in the background. It keeps other files away from the mount's queue.
	hasDropped atomic.Bool

	// Nothing is locked under mu.
	mu sync.Mutex
	// size is what the kernel is taken to hold, while the file is open. A larger one has to be announced.
	size uint64
	// The kernel's pages date from the version cached.
	version, cached Version
	// whole is one more than the latest version that the kernel has read to its end.
	whole Version
	// open says that a program has the file open, and mappable that one could have a writable shared mapping.
	open, mappable bool
	// staleAttributes says that the kernel may hold older ones, and outgrown a smaller size than another client has given the file.
	staleAttributes, outgrown bool
	// cutShort says that it may hold a larger one, and sizeInDoubt a smaller one that no attributes have shown.
	cutShort, sizeInDoubt bool
	stores                stores
}

// Init ties the inode to its node.
func (i *Inode) Init(kernel *Kernel, id vfs.NodeID) { i.kernel, i.id = kernel, id }

func (i *Inode) with(work func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	work()
}

// Opened notes the first open of a file that has this size.
func (i *Inode) Opened(size uint64) { i.with(func() { i.open, i.size = true, size }) }

// Closed notes the last close, which comes after the end of every mapping.
func (i *Inode) Closed() { i.with(func() { i.open, i.mappable = false, false }) }

// AllowMapping notes an open for reading and writing.
func (i *Inode) AllowMapping() { i.with(func() { i.mappable = true }) }

// Mappable reports whether the kernel could hold written pages that the daemon has not seen.
func (i *Inode) Mappable() (mappable bool) {
	i.with(func() { mappable = i.mappable })
	return mappable
}

// Version returns that of the data, and whether the kernel's pages are of it.
func (i *Inode) Version() (version Version, cached bool) {
	i.with(func() { version, cached = i.version, i.version == i.cached })
	return version, cached
}

// Cached notes that the kernel has dropped every page that is older than version.
func (i *Inode) Cached(version Version) {
	i.with(func() { i.cached += Version(max(0, int32(version-i.cached))) })
}

// ReadToEnd notes that the kernel has been given the last page of a version.
func (i *Inode) ReadToEnd(version Version) { i.with(func() { i.whole = version + 1 }) }

// LikelyWhole reports whether the kernel has read the file to its end, and may keep those pages. It may have evicted them.
func (i *Inode) LikelyWhole() (whole bool) {
	i.with(func() { whole = i.cached == i.version && i.whole == i.version+1 })
	return whole
}

// Changed makes the next open drop the pages and the attributes. The kernel ignores those in any reply while a write extends the file.
func (i *Inode) Changed() { i.with(func() { i.version, i.staleAttributes = i.version+1, true }) }

// Invalidate is Changed, and has the kernel drop the attributes in the background, with the pages of an open file.
func (i *Inode) Invalidate() {
	var open bool
	i.with(func() { i.version, i.staleAttributes, open = i.version+1, true, i.open })
	if open {
		i.InvalidateRange(0, 0)
	} else {
		i.InvalidateAttributes()
	}
}

// InvalidateRange has the kernel drop some pages in the background, or all for a length of 0.
func (i *Inode) InvalidateRange(offset uint64, length int) {
	i.hasDropped.Store(true)
	i.kernel.add(laneID{pages, i.id}, invalidation{node: i.id, offset: offset, length: length})
}

// InvalidateAtNextOpen is Invalidate, but leaves the pages to the next open.
func (i *Inode) InvalidateAtNextOpen() {
	i.Changed()
	i.InvalidateAttributes()
}

// InvalidateAttributes has the kernel drop them in the background.
func (i *Inode) InvalidateAttributes() {
	i.kernel.add(laneID{subject: attributes}, invalidation{node: i.id})
}

// DropAttributes has the kernel drop them at once. That waits for no request.
func (i *Inode) DropAttributes() {
	if kernel := i.kernel.kernel(); kernel != nil {
		kernel.DropAttributes(i.id)
	}
}

// DropStaleAttributes is DropAttributes, if they have changed behind the kernel's back.
func (i *Inode) DropStaleAttributes() {
	var stale bool
	var version Version
	i.with(func() { stale, version = i.staleAttributes, i.version })
	if stale {
		i.DropAttributes()
		i.with(func() { i.staleAttributes = i.version != version })
	}
}

// DropPages has the kernel write the pages that are dirty, and drop all.
func (i *Inode) DropPages(ctx context.Context) error {
	if err := i.AwaitStores(ctx); err != nil {
		return err
	}
	return i.kernel.sendAndWait(ctx, func(kernel vfs.Kernel) { kernel.DropData(i.id) })
}

// IsDropping reports whether the kernel may still hold pages that have been invalidated.
func (i *Inode) IsDropping() bool {
	return i.hasDropped.Load() && i.kernel.whenSent(laneID{pages, i.id}) != nil
}

// AwaitDrops waits until the pages that have been invalidated so far are gone.
func (i *Inode) AwaitDrops(ctx context.Context) {
	if i.hasDropped.Load() {
		i.kernel.awaitLane(ctx, laneID{pages, i.id})
	}
}

// DropRange is DropPages for the range of a write that has bypassed them.
func (i *Inode) DropRange(ctx context.Context, offset uint64, length int) {
	if kernel := i.kernel.kernel(); kernel != nil {
		wait.Announce(ctx) // A reader may hold one of the pages, and be waiting for its request to be read.
		kernel.DropRange(i.id, offset, length)
	}
}
