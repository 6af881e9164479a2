package python

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/options"
)

// running is a batch in progress.
type running struct {
	ctx    context.Context
	sites  *tree.Sites
	server options.Source
	umask  nfs.Mode
	memory *memory
	// taken is how much of the memory the reads have been given.
	taken  atomic.Int64
	copier tree.Copier
	// lookups holds, for each name on a site, a function that looks it up once.
	lookups sync.Map
}

var operations = map[string]func(*running, tree.Location, *operation) (result, error){
	"stat": (*running).stat, "list": (*running).list, "open": (*running).open, "read": (*running).read, "write": (*running).write,
	"mkdir": (*running).mkdir, "rmdir": (*running).rmdir, "remove": (*running).remove, "rename": (*running).rename,
	"copy": (*running).copy, "get": (*running).get, "put": (*running).put, "truncate": (*running).truncate,
}

func (h *helper) run(ctx context.Context, b batch, m *memory) []result {
	r := &running{ctx: ctx, umask: b.Umask, memory: m, copier: tree.Copier{Umask: b.Umask}}
	var optionsErr, sourceErr error
	r.sites, optionsErr = h.sitesFor(b.Options)
	r.server, sourceErr = options.ParseSource(b.Source)
	results := make([]result, len(b.Operations))
	var group errgroup.Group
	group.SetLimit(engine.FilesAtOnce)
	for i := range b.Operations {
		group.Go(func() error {
			if err := errors.Join(optionsErr, sourceErr); err != nil {
				results[i] = result{Errno: syscall.EINVAL, Message: err.Error()}
			} else if results[i], err = r.do(&b.Operations[i]); err != nil {
				results[i] = failure(err)
				results[i].Retire = m.exposed.Load()
			}
			return nil
		})
	}
	_ = group.Wait()
	return results
}

func (r *running) do(op *operation) (result, error) {
	work := operations[op.Op]
	if work == nil {
		return result{}, fmt.Errorf("the operation %q: %w", op.Op, fs.ErrInvalid)
	}
	at, err := r.locate(op.Path)
	if err != nil {
		return result{}, err
	}
	if reads := op.Op == "stat" || op.Op == "list" || op.Op == "read" || op.Op == "get" || op.Op == "open" && op.Flags == ""; at.ReadOnly && !reads {
		return result{}, syscall.EROFS
	}
	return work(r, at, op)
}

func (r *running) locate(path []byte) (tree.Location, error) {
	source := r.server
	source.Path = "/" + string(path)
	return r.sites.LocateRemote(r.ctx, source)
}

// sharing returns a root on which the batch's paths share the lookups of their directories.
func (r *running) sharing(at tree.Location) engine.Root {
	return engine.Root{Ops: sharedLookups{at.Ops, at.Site, &r.lookups}, Handle: at.Handle, Absolute: at.Absolute}
}

type sharedLookups struct {
	nfs.Ops
	site  *tree.Site
	known *sync.Map
}

func (s sharedLookups) Lookup(ctx context.Context, who *nfs.Identity, name nfs.Name) (nfs.Entry, nfs.Update, error) {
	type key struct {
		site *tree.Site
		name nfs.Name
	}
	lookUp, _ := s.known.LoadOrStore(key{s.site, name}, sync.OnceValues(func() (nfs.Entry, error) {
		entry, _, err := s.Ops.Lookup(ctx, who, name)
		if err != nil || entry.Attr.Type != nfs.Directory { // A second try after a stale handle must ask again.
			s.known.Delete(key{s.site, name})
		}
		return entry, err
	}))
	entry, err := lookUp.(func() (nfs.Entry, error))()
	return entry, nfs.Update{}, err
}
