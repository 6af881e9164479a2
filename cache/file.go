package cache

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"

	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// file implements vfs.File.
type file struct {
	*content
	remote nfs.File
	who    *nfs.Identity
	mode   nfs.OpenMode
	// users counts the holder, the unwritten extents and the calls in the background.
	users atomic.Int32

	// pagesEpoch is the node's at the opening. keepPages says that the kernel's pages were as new.
	pagesEpoch uint32
	keepPages  bool
	inUse      atomic.Bool
	// These say that a write, and one with O_DIRECT, has failed since the size was last set.
	failed, failedDirectly atomic.Bool

	// Guarded by content.mu.
	flushed bool
	// The content's failures that a write and a sync have reported.
	toldWriter, toldSyncer int
}

// Open revalidates a regular file and opens it. flags are those of open(2).
func (fs *filesystem) Open(ctx context.Context, who *nfs.Identity, id vfs.NodeID, flags int) (vfs.File, error) {
	n, err := fs.node(id)
	if err != nil {
		return nil, err
	}
	mode, _ := nfs.OpenModeOf(flags)
	if mode == nfs.OpenRead && flags&syscall.O_DIRECT == 0 {
		fs.fetchSiblings(who, n)
	}
	fs.awaitEarly(ctx, n)
	leave, err := fs.admitOpening(ctx, n)
	if err != nil {
		return nil, err
	}
	defer leave()
	opened, err := fs.openOnServer(ctx, who, n, mode)
	if err != nil {
		return nil, fs.checkStale(n, err)
	}
	f := fs.newFile(n, opened.File, who, mode)
	access := opened.Access
	if opened.Attr == nil {
		access, err = fs.rightsAtOpen(ctx, who, n)
	}
	if err == nil {
		err = fs.confirmNames(ctx, who, n)
	}
	if err == nil {
		err = f.admit(ctx, access, flags)
	}
	if err != nil {
		f.Release()
		return nil, err
	}
	f.comparePages()
	f.adoptEarly()
	fs.announce(n)
	f.announceSize(ctx)
	return f, nil
}

// openOnServer opens n, and takes in what the server said, if it was asked.
func (fs *filesystem) openOnServer(ctx context.Context, who *nfs.Identity, n *node, mode nfs.OpenMode) (nfs.Opened, error) {
	locked(&fs.mu, func() { n.promised = n.promised && fs.ops.Delegated(n.handle) })
	sent := fs.now()
	opened, err := fs.ops.Open(ctx, who, n.handle, mode)
	if err == nil && opened.Attr != nil {
		fs.recordRights(n, who, opened.Access, opened.Attr, sent)
		fs.mu.Lock()
		defer fs.mu.Unlock()
		n.promised = true
	}
	return opened, err
}

// Create opens a regular file by name, and makes it if it is absent. flags are those of open(2).
func (fs *filesystem) Create(ctx context.Context, who *nfs.Identity, name vfs.Name, perm, umask nfs.Mode, flags int) (vfs.Entry, vfs.File, error) {
	l, err := fs.resolve(name)
	if err != nil {
		return vfs.Entry{}, nil, err
	}
	mode, _ := nfs.OpenModeOf(flags)
	sent := fs.now()
	created, err := fs.ops.Create(ctx, who, l.onServer(), nfs.NewFile{Mode: perm, Umask: umask, Open: mode, Exclusive: flags&syscall.O_EXCL != 0})
	entry, err := fs.added(l, created.Entry, created.Dir, sent, err)
	if flags&syscall.O_EXCL == 0 && errors.Is(err, syscall.EEXIST) {
		err = syscall.ESTALE // It is no regular file. The kernel starts again, and finds what is there.
	}
	if err != nil {
		return vfs.Entry{}, nil, err
	}
	n, _ := fs.node(entry.Node) // The entry holds it.
	f := fs.newFile(n, created.File, who, mode)
	if !created.New {
		if entry.Stat, err = f.admitExisting(ctx, flags); err != nil {
			f.Release()
			fs.Forget(entry.Node, 1)
			return vfs.Entry{}, nil, err
		}
	}
	f.comparePages()
	return entry, f, nil
}

func (fs *filesystem) newFile(n *node, remote nfs.File, who *nfs.Identity, mode nfs.OpenMode) *file {
	f := &file{content: fs.contentFor(n), remote: remote, who: who, mode: mode}
	f.users.Store(1)
	if mode == nfs.OpenRead|nfs.OpenWrite {
		f.mappable.Store(true)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.held = append(f.held, f)
	f.toldWriter, f.toldSyncer = f.failures, f.failuresTold
	return f
}

// admitExisting is admit for a file that another client made after the kernel had found its name free.
func (f *file) admitExisting(ctx context.Context, flags int) (vfs.Stat, error) {
	if f.node.kind != nfs.Regular {
		return vfs.Stat{}, syscall.ESTALE // The kernel starts again, and finds what is there.
	}
	access, err := f.fs.askRights(ctx, f.who, f.node)
	if err == nil {
		err = f.admit(ctx, access, flags)
	}
	if err != nil {
		return vfs.Stat{}, err
	}
	return f.attributes(ctx)
}

// admit checks the opener's rights, and truncates the file if asked to.
func (f *file) admit(ctx context.Context, access nfs.Access, flags int) error {
	_, mask := nfs.OpenModeOf(flags)
	err := nfs.PermitFile(ctx, f.fs.ops, f.who, f.node.handle, access, mask)
	if err == nil && flags&syscall.O_TRUNC != 0 {
		_, err = f.SetAttr(ctx, nfs.SetAttr{Size: new(uint64(0)), Mtime: &nfs.SetTime{Now: true}})
	}
	return err
}

func (f *file) comparePages() {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	f.pagesEpoch, f.node.opened = f.node.pagesEpoch, true
	if f.keepPages = f.pagesEpoch == f.node.kernelEpoch; !f.keepPages {
		f.epoch.Add(1)
	}
}

// KeepPages reports whether the pages that the kernel held at the opening are still right. If not, it must drop them.
func (f *file) KeepPages() bool { return f.keepPages }

// Shared reports whether the file is open here more than once.
func (f *file) Shared() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.held) > 1
}

// noteUse records that the kernel has dropped its pages, which is certain only once it uses the file.
func (f *file) noteUse() {
	if !f.keepPages && !f.inUse.Swap(true) {
		f.fs.mu.Lock()
		defer f.fs.mu.Unlock()
		f.node.kernelEpoch = f.pagesEpoch
	}
}

// Stat returns the file's attributes without sending its data, so only the size includes that.
func (f *file) Stat(ctx context.Context) (vfs.Stat, error) {
	stat, err := f.attributes(ctx)
	if err == nil {
		f.announceGrowth(ctx)
	}
	return stat, err
}

func (f *file) attributes(ctx context.Context) (vfs.Stat, error) {
	return f.fs.attributes(ctx, f.who, f.node)
}

// SetAttr changes the file's attributes.
func (f *file) SetAttr(ctx context.Context, change nfs.SetAttr) (vfs.Stat, error) {
	if change.Size != nil && f.failed.Swap(false) {
		if stat, settled, err := f.checkRollback(ctx, *change.Size); settled {
			return stat, err
		}
	}
	return f.fs.setAttr(ctx, f.who, f.node.id, change, func(*node) (nfs.Update, error) {
		return f.remote.SetAttr(ctx, change)
	})
}

// checkRollback answers the first truncation after a failed write, if it could cut off what other clients have written.
// The kernel follows a failed direct or asynchronous write with a truncation to the size that it holds, however old.
// That looks like ftruncate(2), but only a program tries again.
func (f *file) checkRollback(ctx context.Context, size uint64) (stat vfs.Stat, settled bool, err error) {
	direct := f.failedDirectly.Swap(false)
	if err = f.fs.revalidate(ctx, f.who, f.node); err == nil {
		stat, err = f.attributes(ctx)
	}
	if err != nil {
		return stat, true, err
	}
	// The pieces of a direct write that did succeed hide what others have put before them.
	if !direct && !f.growth().outgrown || size > stat.Size {
		return stat, false, nil
	}
	if size < stat.Size {
		err = syscall.EINTR
	}
	return stat, true, err
}

// Sync returns when all data written to the file is safe on the server, or reports, once, that some was lost.
func (f *file) Sync(ctx context.Context) error {
	if err := f.flush(ctx, committed); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.failureSince(f.toldSyncer)
	f.toldWriter, f.toldSyncer = f.failures, f.failures
	return err
}

// Flush is the close of one descriptor. It is Sync, but goes on reporting a
// loss, because a child's close of an inherited descriptor must not swallow it.
func (f *file) Flush(ctx context.Context) error {
	f.noteUse()
	writable := f.mode&nfs.OpenWrite != 0
	if writable {
		if err := f.flush(ctx, committed); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flushed = true; !writable {
		return nil
	}
	return f.failureSince(f.toldSyncer)
}

// Release ends the use of the file. It is closed in the background, once its data is safe.
func (f *file) Release() {
	locked(&f.mu, func() {
		f.held = slices.DeleteFunc(f.held, func(other *file) bool { return other == f })
		f.closing++
		if f.mode&nfs.OpenWrite != 0 {
			f.demand(committed)
		}
		// No request says that a flock or an open file description's lock ends with it.
		for owner, h := range f.holders {
			if h.latest == f {
				f.release(owner)
			}
		}
		if len(f.held) == 0 {
			f.dropBlocks(everyBlock)
		}
		f.wake()
	})
	f.done()
}

func (f *file) use() *file {
	f.users.Add(1)
	return f
}

// done ends one use. The caller may hold content.mu.
func (f *file) done() {
	if f.users.Add(-1) > 0 {
		return
	}
	f.fs.workers.Go(func() {
		if err := f.remote.Close(f.fs.life); err != nil {
			f.fs.log.Debugf("closing a file: %v", err)
		}
		locked(&f.mu, func() {
			f.closing--
			f.wake()
		})
		f.unreference()
	})
}
