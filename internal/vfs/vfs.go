// Package vfs is what lies between packages fuse and cache: the operations of a mounted filesystem, and their types.
package vfs

import (
	"context"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/buf"
	"rdmafs/internal/options"
	"rdmafs/internal/stats"
	"rdmafs/internal/sys/memory"
	"rdmafs/internal/sys/process"
	"rdmafs/internal/warming"
)

// Volume is a filesystem, and what it takes to mount it.
type Volume struct {
	FS
	// Source is what the mount table shows.
	Source   string
	Settings options.Kernel
	Log      *logrus.Logger
}

// FS is a filesystem. Its methods, and those of its files, may be called concurrently. Their errors
// wrap a syscall.Errno where one fits; any other error is an I/O error. flags are those of open(2).
type FS interface {
	// Claim reserves the filesystem for one mount. It succeeds once, and never after Close.
	Claim() error
	// Attach sets the kernel to keep in step. It is called once, before any operation.
	Attach(Kernel)
	// Reconfigure changes the cache's size and its attribute times. Shorter times hold for what is cached already.
	Reconfigure(options.Cache)
	// Path returns a node's path from the top of the mount, or nothing if it has no name or has been forgotten.
	Path(NodeID) string
	// OnLoss sets who is told of each open file's first failed write, whether or not a program learns of it.
	OnLoss(tell func(path string, err error))
	Counters() *stats.Cache
	// TransferSize is the size of write that suits the server best.
	TransferSize() int
	HasXattrs() bool

	GetAttr(ctx context.Context, who *Identity, id NodeID) (Stat, error)
	SetAttr(ctx context.Context, who *Identity, id NodeID, change SetAttr) (Stat, error)
	Access(ctx context.Context, who *Identity, id NodeID, mask uint32) error
	// RightsAtOpen returns which of R_OK and W_OK who has, as freshly as Open would judge them.
	RightsAtOpen(ctx context.Context, who *Identity, id NodeID) (granted uint32, err error)
	ReadLink(ctx context.Context, who *Identity, id NodeID) (string, error)
	StatFS(ctx context.Context, who *Identity, id NodeID) (space Space, maxName int, err error)
	Forget(id NodeID, count uint64)

	// Lookup returns what a name stands for. The kernel looks a name up before it creates one, and refuses by itself if
	// it is found. So the server is asked, in case another client has removed it, unless createsNothing is there to say so.
	Lookup(ctx context.Context, who *Identity, name Name, createsNothing func() bool) (Entry, error)
	// Known describes what the kernel may hold under a name: its path from the top of the mount, and its inode number.
	Known(name Name) (path string, inode uint64, known bool)
	Make(ctx context.Context, who *Identity, name Name, object NewObject) (Entry, error)
	Link(ctx context.Context, who *Identity, id NodeID, name Name) (Entry, error)
	Unlink(ctx context.Context, who *Identity, name Name) error
	RemoveDir(ctx context.Context, who *Identity, name Name) error
	Rename(ctx context.Context, who *Identity, from, to Name) error

	// Open takes the flags of open(2). secondTry says that the kernel has just looked the whole path up again.
	Open(ctx context.Context, who *Identity, id NodeID, flags int, secondTry bool) (File, error)
	Create(ctx context.Context, who *Identity, name Name, perm, umask Mode, flags int) (Entry, File, error)
	CreateUnnamed(ctx context.Context, who *Identity, dir NodeID, perm, umask Mode, flags int) (Entry, File, error)
	OpenDir(ctx context.Context, who *Identity, id NodeID) (Dir, error)
	// Borrow and BorrowDir stand in for the opens that the kernel skips on an immutable mount. Each serves one request.
	Borrow(ctx context.Context, id NodeID) (File, error)
	BorrowDir(id NodeID) (Dir, error)

	GetXattr(ctx context.Context, who *Identity, id NodeID, name string) ([]byte, error)
	ListXattrs(ctx context.Context, who *Identity, id NodeID) ([]string, error)
	SetXattr(ctx context.Context, who *Identity, id NodeID, name string, value []byte, flags int) error
	RemoveXattr(ctx context.Context, who *Identity, id NodeID, name string) error

	// Refresh carries out refresh.Command.
	Refresh(ctx context.Context, who *Identity, id NodeID) error
	// CheckOnDisk carries out warming.Check.
	CheckOnDisk(ctx context.Context, m *warming.Message) error

	Sync(ctx context.Context) error
	AwaitClosed(ctx context.Context) error
	Close(ctx context.Context) error
}

// File is an open regular file. It acts with the rights that it was opened with.
type File interface {
	KeepPages() bool
	Stat(ctx context.Context) (Stat, error)
	SetAttr(ctx context.Context, change SetAttr) (Stat, error)

	// Read appends to room, which is empty and saves an allocation.
	Read(ctx context.Context, offset uint64, length int, flags int, room Data) (Data, error)
	// Write may keep a buffer of package buf in place of a copy, so the caller must then only release it.
	Write(ctx context.Context, offset uint64, data buf.Span, flags int) error
	// BypassedPages follows a Write that did not go through the kernel's pages.
	BypassedPages(ctx context.Context, offset uint64, length int)
	// FilledPages follows a Write whose data write(2) had put in the kernel's pages first.
	FilledPages(ctx context.Context, offset uint64, length int)
	Seek(ctx context.Context, offset uint64, whence int) (uint64, error)
	Allocate(ctx context.Context, mode uint32, offset, length uint64) error
	CopyFrom(ctx context.Context, source File, sourceOffset, offset, length uint64) (uint64, error)
	// KeepOnDisk carries out warming.Keep.
	KeepOnDisk(ctx context.Context, m *warming.Message) error

	Lock(ctx context.Context, lock Lock, interrupt <-chan struct{}) error
	Unlock(ctx context.Context, lock Lock) error
	TestLock(ctx context.Context, lock Lock) (*Lock, error)
	ReleaseLocks(ctx context.Context, owner LockOwner) error

	Sync(ctx context.Context) error
	Flush(ctx context.Context) error
	Release()
}

// Request is the context of a call that the kernel has asked for.
type Request interface {
	// Place grows from one request to the next in the order in which the kernel queued them, which workers do not keep.
	Place() uint64
	// Caller is the thread that has made it, or 0.
	Caller() int
	// Truncator says who wants the truncation that it asks for.
	Truncator() process.Truncator
}

// TruncatorOf takes a call that is not the kernel's for a program's own.
func TruncatorOf(ctx context.Context) process.Truncator {
	if r, fromKernel := ctx.(Request); fromKernel {
		return r.Truncator()
	}
	return process.ProgramTruncates
}

// CallerOf returns 0 for a call that is not the kernel's.
func CallerOf(ctx context.Context) int {
	if r, fromKernel := ctx.(Request); fromKernel {
		return r.Caller()
	}
	return 0
}

// PlaceOf returns 0 for a call that is not the kernel's.
func PlaceOf(ctx context.Context) uint64 {
	if r, fromKernel := ctx.(Request); fromKernel {
		return r.Place()
	}
	return 0
}

// Dir is an open directory. It needs no closing.
type Dir interface {
	Read(ctx context.Context, offset uint64, lookups bool, take func(*DirEntry) bool) error
}

// Kernel is a cache above this one, which is told what has become outdated.
type Kernel interface {
	// DropAttributes must not wait for any operation of the filesystem. The others may.
	DropAttributes(NodeID)
	// DropData drops the attributes too.
	DropData(NodeID)
	DropRange(id NodeID, offset uint64, length int)
	// Extend raises a file's size, and leaves its data alone.
	Extend(id NodeID, size uint64)
	// Store overwrites a file's pages, and raises its size to their end.
	Store(id NodeID, offset uint64, data []byte) error
	// Memory returns what there is for pages that are stored for a thread to read.
	Memory(reader int) memory.Spare
	// ExpireName makes the next use of a name look it up again.
	ExpireName(Name)
	// Evict asks for a node to be forgotten if nothing uses it. A file comes with a name, and a directory without.
	Evict(NodeID, Name)
}
