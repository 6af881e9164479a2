package fusefs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"rdmafs/internal/buf"
	"rdmafs/internal/sys/process"
	"rdmafs/internal/vfs"
)

// request is the context of one request from the kernel. It ends with the mount, or when its caller is being
// killed, and for no other signal: as with the kernel's client, those fail nothing.
type request struct {
	fs     *filesystem
	unique uint64
	op     opcode
	caller gofuse.Caller
	node   vfs.NodeID
	// room is for the data of a read.
	room [1]buf.Span

	// announced says that the request has handed the device on. Only its own goroutine uses it.
	announced bool
	cancelled atomic.Bool

	// mu guards the first use of done, which lists the request among the waiters, against finish.
	mu               sync.Mutex
	done             chan struct{}
	listed, finished bool
	waiter
}

func (r *request) name(name string) vfs.Name { return vfs.Name{Dir: r.node, Name: name} }

// who returns the identity that the request's calls carry.
func (r *request) who() *vfs.Identity {
	if r.fs.callers == nil {
		return nil
	}
	return r.fs.callers.identity(r.caller)
}

func (r *request) createsNothing() bool { return r.fs.createsNothing(int(r.caller.Pid)) }

// Truncator implements vfs.Request.
func (r *request) Truncator() process.Truncator { return r.fs.truncatorOf(r, int(r.caller.Pid)) }

// AnnounceWait implements wait.Announcer: another goroutine reads the next request.
func (r *request) AnnounceWait() {
	if !r.announced {
		r.announced = true
		r.fs.readers.beginWait()
	}
}

// Done starts the watch on the caller, which a request that is answered from the cache does not need.
func (r *request) Done() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.done == nil {
		r.done = r.fs.doneChannels.Get().(chan struct{})
	}
	if !r.listed && !r.finished {
		r.listed = true
		r.fs.waiters.add(r)
	}
	return r.done
}

func (r *request) Err() error {
	if r.cancelled.Load() || r.fs.stopping.Load() {
		return context.Canceled
	}
	return nil
}

func (r *request) Deadline() (time.Time, bool) { return time.Time{}, false }
func (r *request) Value(any) any               { return nil }

func (r *request) finish() {
	if r.announced {
		r.fs.readers.endWait()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	if !r.listed {
		return
	}
	r.fs.waiters.remove(r)
	if !r.cancelled.Load() {
		r.fs.doneChannels.Put(r.done)
		r.done = nil
	}
}

// Place implements vfs.Request.
func (r *request) Place() uint64 { return r.unique }

// Caller implements vfs.Request.
func (r *request) Caller() int { return int(r.caller.Pid) }
