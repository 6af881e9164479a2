package fusefs

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/cpu"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/stats/busy"
	"rdmafs/internal/sys/process"
	"rdmafs/internal/sys/shard"
	"rdmafs/internal/vfs"
)

// filesystem is go-fuse's raw interface on a vfs.FS.
type filesystem struct {
	gofuse.RawFileSystem
	fs      vfs.Volume
	kernel  *kernel
	readers *readers[*message]
	waiters waiters
	owners  owners
	callers *callers
	retries *retries
	// createsNothing reports whether a thread is seen to be in a system call that makes no name.
	createsNothing func(thread int) bool
	truncatorOf    func(ctx context.Context, thread int) process.Truncator
	// doneChannels holds those of requests that were never cancelled.
	doneChannels sync.Pool

	files table[vfs.File]
	dirs  table[*directory]

	busy *busy.Tracker
	// handed is set if another program has mounted.
	handed *handed
	writes writeGate

	backlog *backlog
	// probe is set while the mount finds out whether refusalsDetach.
	probe          atomic.Pointer[refusalProbe]
	refusalsDetach atomic.Pointer[mounts.Mount]
	warnRefusal    sync.Once

	// Each request holds a share of serving for reading. stop sets stopping, ends life, and then takes each for writing.
	stopping atomic.Bool
	life     context.Context
	end      context.CancelFunc
	serving  [waiterShards]struct {
		sync.RWMutex
		_ cpu.CacheLinePad
	}
}

func newFilesystem(fs vfs.Volume) *filesystem {
	settings := fs.Settings
	f := &filesystem{RawFileSystem: gofuse.NewDefaultRawFileSystem(), fs: fs, owners: newOwners(settings), retries: newRetries(), backlog: newBacklog()}
	if settings.AllowOther {
		f.callers = &callers{}
	}
	f.busy = busy.New(func(node uint64) string { return fs.Path(vfs.NodeID(node)) })
	f.waiters.stopping, f.waiters.beingKilled = &f.stopping, process.BeingKilled
	f.createsNothing, f.truncatorOf = process.CreatesNothing, process.TruncatorOf
	f.doneChannels.New = func() any { return make(chan struct{}) }
	f.life, f.end = context.WithCancel(context.Background())
	return f
}

func (f *filesystem) String() string { return "rdmafs" }

// stop returns when no request uses the cache, and none will again.
func (f *filesystem) stop() {
	f.stopping.Store(true)
	f.end()
	f.waiters.cancelAll()
	for i := range f.serving {
		f.serving[i].Lock()
		f.serving[i].Unlock() //nolint:staticcheck // It only waits for the readers.
	}
	f.retries.stop()
}

// handle runs one request and returns its status.
func (f *filesystem) handle(header *gofuse.InHeader, work func(*request) error) (status gofuse.Status) {
	// Waiting for stop could deadlock: a request under way may need this one's page.
	serving := &f.serving[header.Unique/uniqueStep%waiterShards]
	if !serving.TryRLock() {
		return gofuse.Status(syscall.ENOTCONN)
	}
	defer serving.RUnlock()
	if f.stopping.Load() {
		return gofuse.Status(syscall.ENOTCONN)
	}
	r := &request{fs: f, unique: header.Unique, op: opcode(header.Opcode), caller: header.Caller, node: vfs.NodeID(header.NodeId)}
	defer func() {
		if cause := recover(); cause != nil {
			status = f.recovered(cause)
		}
		r.finish()
	}()
	return f.status(work(r))
}

// handleFile is handle for a request on an open file.
func (f *filesystem) handleFile(header *gofuse.InHeader, fh uint64, work func(*request, vfs.File) error) gofuse.Status {
	return f.handle(header, func(r *request) error {
		if fh == noHandle && f.needsNoOpens() {
			file, err := f.fs.Borrow(r, r.node)
			if err != nil {
				return err
			}
			defer file.Release()
			return work(r, file)
		}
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
	case f.stopping.Load():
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
type table[T comparable] struct {
	last  atomic.Uint64
	items shard.Map[uint64, T]
}

func (t *table[T]) add(item T) uint64 {
	fh := t.last.Add(1)
	t.items.Put(fh, item)
	return fh
}

func (t *table[T]) get(fh uint64) (item T, found bool) {
	var none T
	item = t.items.Get(fh &^ bypassingHandle)
	return item, item != none
}

func (t *table[T]) remove(fh uint64) { t.items.Delete(fh &^ bypassingHandle) }
