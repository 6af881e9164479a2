package fuse

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"rdmafs/internal/busy"
	"rdmafs/internal/mounts"
	"rdmafs/internal/vfs"
)

// filesystem is go-fuse's raw interface on a vfs.FS.
type filesystem struct {
	gofuse.RawFileSystem
	fs      vfs.Volume
	kernel  *kernel
	readers *readers
	owners  owners
	callers *callers
	retries *retries

	files table[vfs.File]
	dirs  table[*directory]

	busy *busy.Tracker
	// handed is set if another program has mounted, and readOnly if it is then for the daemon to enforce ro.
	handed   *handed
	readOnly bool

	backlog *backlog
	// probe is set while the mount finds out whether refusalsDetach.
	probe          atomic.Pointer[refusalProbe]
	refusalsDetach atomic.Pointer[mounts.Mount]
	warnRefusal    sync.Once

	// Each request holds serving for reading. stop ends life and then takes it for writing.
	life    context.Context
	end     context.CancelFunc
	serving sync.RWMutex
}

func newFilesystem(fs vfs.Volume) *filesystem {
	settings := fs.Settings
	f := &filesystem{RawFileSystem: gofuse.NewDefaultRawFileSystem(), fs: fs, owners: newOwners(settings), retries: newRetries(), backlog: newBacklog()}
	if settings.AllowOther {
		f.callers = newCallers()
	}
	f.busy = busy.New(func(node uint64) string { return fs.Path(vfs.NodeID(node)) })
	f.life, f.end = context.WithCancel(context.Background())
	return f
}

func (f *filesystem) String() string { return "rdmafs" }

// stop returns when no request uses the cache, and none will again.
func (f *filesystem) stop() {
	f.end()
	f.serving.Lock()
	defer f.serving.Unlock()
	f.retries.stop()
}

// handle runs one request and returns its status.
func (f *filesystem) handle(header *gofuse.InHeader, work func(*request) error) gofuse.Status {
	// Waiting for stop could deadlock: a request under way may need this one's page.
	if !f.serving.TryRLock() {
		return gofuse.Status(syscall.ENOTCONN)
	}
	defer f.serving.RUnlock()
	if f.life.Err() != nil {
		return gofuse.Status(syscall.ENOTCONN)
	}
	r := &request{Context: f.life, callers: f.callers, readers: f.readers, caller: header.Caller, node: vfs.NodeID(header.NodeId)}
	defer r.finish()
	return f.status(work(r))
}

// handleFile is handle for a request on an open file.
func (f *filesystem) handleFile(header *gofuse.InHeader, fh uint64, work func(*request, vfs.File) error) gofuse.Status {
	return f.handle(header, func(r *request) error {
		file, found := f.files.get(fh)
		if !found {
			return syscall.EBADF
		}
		return work(r, file)
	})
}

func (f *filesystem) status(err error) gofuse.Status {
	if err == nil {
		return gofuse.OK
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return gofuse.Status(errno)
	}
	switch {
	case f.life.Err() != nil:
		return gofuse.Status(syscall.ENOTCONN)
	case errors.Is(err, context.Canceled):
		return gofuse.EINTR
	default:
		f.fs.Log.Errorf("answering with EIO: %v", err)
		return gofuse.EIO
	}
}

func (f *filesystem) recovered(cause any) gofuse.Status {
	f.fs.Log.Errorf("a request failed with a bug, please report it: %v\n%s", cause, debug.Stack())
	return gofuse.EIO
}

// table holds what the kernel's file handles stand for.
type table[T any] struct {
	mu    sync.RWMutex
	last  uint64
	items map[uint64]T
}

func (t *table[T]) add(item T) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.items == nil {
		t.items = map[uint64]T{}
	}
	t.last++
	t.items[t.last] = item
	return t.last
}

func (t *table[T]) get(fh uint64) (T, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	item, found := t.items[fh&^bypassingHandle]
	return item, found
}

func (t *table[T]) remove(fh uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.items, fh&^bypassingHandle)
}
