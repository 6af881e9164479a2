// Package export is a local directory seen through NFS handles.
//
// A handle names an inode and its generation. It carries no authority: every call opens a
// path below the top directory, without following a symbolic link, and checks that it leads
// to that inode. An index remembers the paths, and a search repairs it when it is wrong.
//
// Errors are syscall.Errno or nfs.Status values, or that of a context.
package export

import (
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
)

// stripes is the number of locks that the inodes share.
const stripes = 256

// Export is an exported directory.
type Export struct {
	readOnly bool
	log      *logrus.Logger
	user     uint32

	top       int
	topDevice uint64
	topID     objectID

	index       index
	descriptors descriptorCache
	// verifier changes whenever data that was acknowledged as unstable may have been lost.
	verifier atomic.Uint64
	// fsync is the system call, except in tests.
	fsync func(fd int) error

	// The locks are taken in this order.

	// searching holds a token while the tree is being searched.
	searching chan struct{}
	// renames is held shared by a rename, and exclusively by a search that must not miss anything.
	renames sync.RWMutex
	// changing keeps other calls from coming between an operation and the attributes before and after it.
	changing [stripes]sync.Mutex
	// syncing makes a failed sync change the verifier before any later sync of that inode can succeed.
	syncing [stripes]sync.Mutex
	// modes is held exclusively while a file's mode is not its own: see openAsOwner.
	modes sync.RWMutex
}

// Open exports dir.
func Open(dir string, readOnly bool, log *logrus.Logger) (*Export, error) {
	top, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot serve %s: %w; name a directory that you can read", dir, err)
	}
	e := &Export{
		readOnly: readOnly, log: log, user: uint32(os.Geteuid()),
		top: top, fsync: unix.Fsync, searching: make(chan struct{}, 1),
	}
	e.verifier.Store(rand.Uint64())
	if err := e.identifyTop(); err != nil {
		closeFD(top)
		return nil, fmt.Errorf("cannot serve %s: %w", dir, err)
	}
	e.descriptors.start(e)
	return e, nil
}

func (e *Export) identifyTop() error {
	var stat unix.Stat_t
	if err := unix.Stat(process.DescriptorPath(e.top), &stat); err != nil {
		return fmt.Errorf("%w; it needs /proc to be mounted", err)
	}
	e.topDevice = stat.Dev
	top, err := e.openPath(nil)
	if err == nil {
		e.topID = top.id
		top.Close()
	}
	return err
}

// Root returns the handle of the top directory.
func (e *Export) Root() nfs.Handle { return e.topID.handle() }

// Close syncs what was written and not committed. No Object may be in use.
func (e *Export) Close() {
	e.descriptors.stop()
	closeFD(e.top)
}

// closeFD is for descriptors through which nothing unsynced was written, whose close has nothing to report.
func closeFD(fd int) { _ = unix.Close(fd) }
