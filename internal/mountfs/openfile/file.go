package openfile

import (
	"context"
	"slices"
	"sync/atomic"

	"rdmafs/internal/filedata"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/mountfs/pagecache"
	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// File is one open of a content. It implements vfs.File.
type File struct {
	content *Content
	inode   *inode.Inode
	opening opening
	who     *nfs.Identity
	mode    nfs.OpenMode
	told    filedata.Told
	small   smallOpen

	// version is the data's at the opening. keepPages says that the kernel's pages were as new.
	version   pagecache.Version
	keepPages bool
	// inUse says that the kernel has used the file.
	inUse atomic.Bool
	// failed says that a write has failed since the size was last set, and writesDirectly that one has ever bypassed the kernel's pages.
	failed, writesDirectly atomic.Bool
}

func (fs *Files) newFile(n *inode.Inode, remote nfs.File, who *nfs.Identity, mode nfs.OpenMode) *File {
	c := fs.reference(n)
	f := &File{content: c, inode: n, opening: opening{content: c, remote: remote, writes: mode&nfs.OpenWrite != 0}, who: who, mode: mode, told: c.queue.Opened()}
	f.opening.Hold()
	if f.opening.writes {
		n.Kernel.AddWriter()
	}
	if mode == nfs.OpenRead|nfs.OpenWrite {
		n.Kernel.AllowMapping()
	}
	c.with(func() { c.held = append(c.held, f) })
	return f
}

// KeepPages reports whether the pages that the kernel held at the opening are still right. If not, it must drop them.
func (f *File) KeepPages() bool { return f.keepPages }

// noteUse records that the kernel has dropped its pages, which is certain only once it uses the file.
func (f *File) noteUse() {
	if !f.keepPages && !f.inUse.Load() && !f.inUse.Swap(true) {
		f.inode.Kernel.Cached(f.version)
	}
}

// Stat returns the file's attributes without sending its data, so only the size includes that.
func (f *File) Stat(ctx context.Context) (vfs.Stat, error) {
	stat, err := f.inode.Attributes(ctx, f.who)
	return showAttributes(ctx, f.inode, stat, err)
}

// Sync returns when all data written to the file is safe on the server, or reports, once, that some was lost.
func (f *File) Sync(ctx context.Context) error {
	if err := f.commit(ctx); err != nil {
		return err
	}
	return f.content.queue.Report(&f.told, filedata.ToSync)
}

func (f *File) commit(ctx context.Context) error {
	err := f.content.Await(ctx, inode.NeedCommitted)
	// After writing a mapped page, the kernel still believes the times of a reply that was on its way.
	if f.content.lastWritten.Get() != 0 && f.inode.Kernel.Mappable() {
		f.inode.Kernel.DropAttributes()
	}
	return err
}

// Flush is the close of one descriptor. It is Sync, but goes on reporting a loss.
func (f *File) Flush(ctx context.Context) error {
	f.noteUse()
	if madeIt := endCreation(f); !madeIt && f.mode&nfs.OpenWrite == 0 {
		f.opening.flushed.Store(true)
		return nil
	}
	if err := f.commit(ctx); err != nil {
		return err
	}
	f.opening.flushed.Store(true)
	return f.content.queue.Report(&f.told, filedata.ToClose)
}

// Release ends the use of the file. It is closed in the background, once what it owes is safe.
func (f *File) Release() {
	c := f.content
	var last bool
	c.with(func() {
		c.held = slices.DeleteFunc(c.held, func(other *File) bool { return other == f })
		c.closing, last = c.closing+1, len(c.held) == 0
		c.changed.Broadcast()
	})
	if madeIt := endCreation(f); madeIt || f.mode&nfs.OpenWrite != 0 {
		c.queue.Hurry()
	}
	f.small.end(c)
	c.locks.ReleaseFile(&f.opening)
	if last {
		c.ahead.Clear()
		c.files.sweeps.Close(f.inode.ID, c.sweep)
	}
	f.opening.Drop()
}
