package pagecache

import (
	"context"

	"rdmafs/internal/vfs"
)

// When another client adds to a file that is open here, a reply must not be what tells the kernel:
//   - It takes the size first and drops its pages second, so a reader in between gets the zeros that pad the old last page.
//   - It ignores the size if an invalidation has overtaken the reply, and sendfile(2) and splice(2) do not even ask.
//
// So the pages are dropped, and then a notification of its own raises the size.

// File is an open file, whose size includes what has not been sent.
type File interface {
	Size() uint64
	// InvalidateReadAhead drops what the daemon holds of the old end.
	InvalidateReadAhead()
}

// Outgrew notes that another client has added to the file.
func (i *Inode) Outgrew() { i.with(func() { i.outgrown = true }) }

// Shown notes that the kernel may take the file to be this long.
func (i *Inode) Shown(size uint64) { i.with(func() { i.size = max(i.size, size) }) }

// DoubtSize notes that the kernel may hold a smaller size than it has been shown. That lasts, through any close, until the size is announced.
func (i *Inode) DoubtSize() { i.with(func() { i.sizeInDoubt = true }) }

// Shrank notes that the kernel is about to learn of a smaller size. If another client has set that, the kernel may miss it.
func (i *Inode) Shrank(size uint64, elsewhere bool) {
	i.with(func() { i.size, i.cutShort = min(i.size, size), i.cutShort || elsewhere })
}

// TakeCutShort reports whether another client has shortened the file since it was last called.
func (i *Inode) TakeCutShort() (cut bool) {
	i.with(func() { cut, i.cutShort = i.cutShort, false })
	return cut
}

// lags reports whether the kernel may hold a smaller size of an open file.
func (i *Inode) lags(size uint64) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.open && (size > i.size || (i.outgrown || i.sizeInDoubt) && size > 0)
}

// WithholdEntry makes the kernel ignore the attributes in the entry that it is waiting for, and ask again,
// if they have a new size or a store of older data could follow them.
func (i *Inode) WithholdEntry(size uint64) {
	var overtakes bool
	i.with(func() { overtakes = i.hasOutdatedStoresLocked() })
	if overtakes || i.lags(size) {
		i.DropAttributes()
	}
}

// AnnounceGrowth comes before attributes go to the kernel. It lets the stores of older data finish, and gives the kernel a size that it may not have seen.
func (i *Inode) AnnounceGrowth(ctx context.Context, f File) {
	if i.AwaitStores(ctx) != nil {
		i.DropAttributes()
	}
	if i.lags(f.Size()) {
		_ = i.kernel.sendAndWait(ctx, func(kernel vfs.Kernel) { i.extend(kernel, f) }) // Whoever has left needs no size.
	}
}

func (i *Inode) extend(kernel vfs.Kernel, f File) {
	i.with(func() { _ = i.extending.Take(context.Background(), &i.mu) })
	defer i.with(i.extending.Pass)
	size := f.Size()
	if !i.lags(size) {
		return
	}
	f.InvalidateReadAhead()
	kernel.DropData(i.id)
	size = min(size, f.Size()) // It may have been truncated meanwhile, and still be longer than the kernel thinks.
	if !i.lags(size) {
		return
	}
	i.with(func() {
		if i.sizeInDoubt { // A doubt that arises from here on is a new one. The zero makes other requests wait until the kernel has the size.
			i.size, i.sizeInDoubt = 0, false
		}
	})
	kernel.Extend(i.id, size)
	i.with(func() { i.size, i.outgrown = max(i.size, size), false })
	if f.Size() > size {
		i.Outgrew()
	}
}
