package fuse

import (
	"context"
	"sync"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"rdmafs/internal/sys/process"
	"rdmafs/internal/vfs"
)

// deathPoll is how often a stalled request looks at its caller.
const deathPoll = 100 * time.Millisecond

// request is the context of one request from the kernel. It ends when its caller is being
// killed, and for no other signal: as with the kernel's client, those fail nothing.
// The kernel's INTERRUPT names no signal and comes only once, so /proc is asked instead.
type request struct {
	// Context is the filesystem's, until a wait makes watch derive one from it.
	context.Context
	callers *callers
	readers *readers
	caller  gofuse.Caller
	node    vfs.NodeID

	mu       sync.Mutex
	watched  context.Context
	cancel   context.CancelFunc
	nextPoll *time.Timer
}

func (r *request) name(name string) vfs.Name { return vfs.Name{Dir: r.node, Name: name} }

// who returns the identity that the request's calls carry.
func (r *request) who() *vfs.Identity {
	if r.callers == nil {
		return nil
	}
	return r.callers.identity(r.caller)
}

func (r *request) createsNothing() bool { return process.CreatesNothing(int(r.caller.Pid)) }

// Done is asked by whatever is about to wait. It starts the watch and has another goroutine
// take the next request, neither of which a request that is answered from the cache needs.
func (r *request) Done() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watched == nil {
		r.readers.relieve()
		r.watched, r.cancel = context.WithCancel(r.Context)
		if r.caller.Pid != 0 {
			r.nextPoll = time.AfterFunc(deathPoll, r.poll)
		}
	}
	return r.watched.Done()
}

func (r *request) Err() error        { return r.current().Err() }
func (r *request) Value(key any) any { return r.current().Value(key) }

func (r *request) current() context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watched == nil {
		return r.Context
	}
	return r.watched
}

func (r *request) poll() {
	dying := process.BeingKilled(int(r.caller.Pid))
	r.mu.Lock()
	defer r.mu.Unlock()
	if dying {
		r.cancel()
	} else if r.watched.Err() == nil {
		r.nextPoll.Reset(deathPoll)
	}
}

func (r *request) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nextPoll != nil {
		r.nextPoll.Stop()
	}
	if r.cancel != nil {
		r.cancel()
	}
}
