package python

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/convoy"
	"rdmafs/internal/options"
)

// running is one operation in progress. Its context is that of a member of a convoy.
type running struct {
	ctx context.Context
	*runningBatch
}

// runningBatch is what the operations of a batch share.
type runningBatch struct {
	helper *helper
	sites  *tree.Sites
	server options.Source
	umask  nfs.Mode
	memory *memory
	// taken is how much of the memory the reads have been given.
	taken  atomic.Int64
	copier tree.Copier
	// malformed is the fault of the source or the options, if they have one.
	malformed error
	// succeeded gets the index of each operation that has, if the client wants to know.
	succeeded *mailbox[int]
	lookups   *sharedLookups
}

var operations = map[string]func(*running, tree.Location, *operation) (result, error){
	"stat": (*running).stat, "list": (*running).list, "open": (*running).open, "read": (*running).read, "write": (*running).write,
	"mkdir": (*running).mkdir, "rmdir": (*running).rmdir, "remove": (*running).remove,
	"copy": (*running).copy, "get": (*running).get, "put": (*running).put, "truncate": (*running).truncate,
	"append": (*running).append, "resolve": (*running).resolve, "resolve-local": (*running).resolve, "move": (*running).move,
	"mkdir-like": (*running).mkdirLike, "commit": (*running).commit, "touch": (*running).touch, "chmod": (*running).chmod,
	"symlink": (*running).symlink, "link": (*running).link, "stats": (*running).stats,
}

// sharingCalls are the operations that come in numbers, and take few calls for a small file.
var sharingCalls = []string{"stat", "resolve", "read", "open", "remove", "copy", "get", "put"}

func (h *helper) prepare(b batch, m *memory) *runningBatch {
	shared := &runningBatch{helper: h, umask: b.Umask, memory: m, copier: tree.Copier{Umask: b.Umask}, succeeded: newMailbox[int](0)}
	if b.Progress {
		shared.succeeded.limit = len(b.Operations)
	}
	shared.sites, shared.server, shared.malformed = h.serverOf(b.Source, b.Options)
	return shared
}

// serverOf reads a source and its options.
func (h *helper) serverOf(source, list string) (*tree.Sites, options.Source, error) {
	sites, optionsErr := h.sitesFor(list)
	server, sourceErr := options.ParseSource(source)
	return sites, server, errors.Join(optionsErr, sourceErr)
}

func (b *runningBatch) run(ctx context.Context, ops []operation) []result {
	results := make([]result, len(ops))
	b.lookups = newSharedLookups(ctx, &b.helper.directories, ops)
	var group sync.WaitGroup
	engine.NewPool().GoInConvoys(ctx, &group, len(ops), func(ctx context.Context, i int) {
		if len(ops) == 1 || !slices.Contains(sharingCalls, ops[i].Op) {
			convoy.Leave(ctx)
		}
		var err error
		if results[i], err = (&running{ctx, b}).do(&ops[i]); err != nil {
			results[i] = failure(err)
		} else {
			b.succeeded.put(i)
		}
	})
	group.Wait()
	return results
}

// exportFailure is the failure to reach an export.
type exportFailure struct{ error }

func (f exportFailure) Unwrap() error { return f.error }

// invalid gives EINVAL to a fault in what the user wrote, and keeps its words.
type invalid struct{ error }

func (invalid) Unwrap() error { return fs.ErrInvalid }

func (r *running) do(op *operation) (result, error) {
	work := operations[op.Op]
	switch {
	case op.Op == "find-name": // It is the one that has no server yet.
		return findName(op)
	case r.malformed != nil:
		return result{}, exportFailure{invalid{r.malformed}}
	case work == nil:
		return result{}, fmt.Errorf("the operation %q: %w", op.Op, fs.ErrInvalid)
	}
	at, err := r.locateFirst(op)
	if err != nil {
		return result{}, exportFailure{err}
	}
	if at.ReadOnly && !op.onlyReadsPath() {
		return result{}, syscall.EROFS
	}
	return work(r, at, op)
}

func (r *running) locateFirst(op *operation) (tree.Location, error) {
	if op.Op == "resolve-local" {
		return r.sites.LocateLocal(string(op.Path))
	}
	return locate(r.ctx, r.sites, r.server, op.Path)
}

// locateOther finds an operation's second path, which may be on another server.
func (r *running) locateOther(op *operation) (tree.Location, error) {
	if op.OtherSource == "" {
		return locate(r.ctx, r.sites, r.server, op.Other)
	}
	sites, server, err := r.helper.serverOf(op.OtherSource, op.OtherOptions)
	if err != nil {
		return tree.Location{}, invalid{err}
	}
	return locate(r.ctx, sites, server, op.Other)
}

func locate(ctx context.Context, sites *tree.Sites, server options.Source, path []byte) (tree.Location, error) {
	server.Path = "/" + string(path)
	return sites.LocateRemote(ctx, server)
}
