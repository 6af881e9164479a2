package python

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/convoy"
	"rdmafs/internal/nfs/intercept"
)

// Each name of a path takes a round trip, since its lookup needs the handle that the one before has found. So the helper
// remembers the handles of directories, and a batch begins by looking up all the names that those predict at once.
// That is no cache: an operation uses only what the server has answered during its batch, and a wrong guess goes unused.

// maxKnownDirectories bounds the memory of the guesses.
const maxKnownDirectories = 1 << 16

type siteName struct {
	site *tree.Site
	name nfs.Name
}

// knownDirectories has the handles that the names of directories last had.
type knownDirectories struct {
	mu      sync.Mutex
	handles map[siteName]nfs.Handle
}

func (k *knownDirectories) note(name siteName, found *nfs.Entry) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if found.Attr.Type != nfs.Directory {
		delete(k.handles, name)
		return
	}
	if k.handles == nil || len(k.handles) == maxKnownDirectories {
		k.handles = map[siteName]nfs.Handle{}
	}
	k.handles[name] = found.Handle
}

// predict returns the lookups that paths from a site's top will need, as far as they can be known.
func (k *knownDirectories) predict(site *tree.Site, paths [][]string) (lookups []nfs.Name) {
	k.mu.Lock()
	defer k.mu.Unlock()
	seen, longest := map[nfs.Name]bool{}, site.Ops.Limits().MaxName
	for _, path := range paths {
		for dir := site.Handle; dir != "" && len(path) > 0 && nfs.ValidName(path[0]) && len(path[0]) <= longest; path = path[1:] {
			name := nfs.Name{Dir: dir, Name: path[0]}
			if !seen[name] {
				seen[name], lookups = true, append(lookups, name)
			}
			dir = k.handles[siteName{site, name}]
		}
	}
	return lookups
}

// sharedLookups are those of one batch.
type sharedLookups struct {
	known *knownDirectories
	// ctx is the batch's own, and paths are those of its operations from the server's top.
	ctx   context.Context
	paths [][]string
	// lookedAhead holds a function for each site, and answers one for each name. Each does its work once.
	lookedAhead, answers sync.Map
}

type answer = func() (nfs.Entry, error)

func newSharedLookups(ctx context.Context, known *knownDirectories, ops []operation) *sharedLookups {
	s := &sharedLookups{known: known, ctx: ctx}
	// The later operations of a large batch start when the answers would be old, and find their directories looked up anyway.
	for i := range ops[:min(len(ops), engine.FilesAtOnce/2)] {
		if len(ops[i].Handle) == 0 {
			s.paths = append(s.paths, namesOf(string(ops[i].Path)))
		}
	}
	return s
}

func (s *sharedLookups) lookAhead(site *tree.Site) {
	var paths [][]string
	for _, path := range s.paths {
		if len(path) > len(site.Top) && slices.Equal(path[:len(site.Top)], site.Top) {
			paths = append(paths, path[len(site.Top):])
		}
	}
	names := s.known.predict(site, paths)
	if len(names) < 2 {
		return
	}
	var group sync.WaitGroup
	engine.NewPool().GoInConvoys(s.ctx, &group, len(names), func(ctx context.Context, i int) {
		entry, _, err := site.Ops.Lookup(ctx, nil, names[i])
		s.answers.Store(siteName{site, names[i]}, func() (nfs.Entry, error) { return entry, err })
	})
	group.Wait()
}

func (s *sharedLookups) lookUp(ctx context.Context, site *tree.Site, name nfs.Name) (nfs.Entry, error) {
	if site.Remote {
		once, _ := s.lookedAhead.LoadOrStore(site, sync.OnceFunc(func() { s.lookAhead(site) }))
		once.(func())()
	}
	key := siteName{site, name}
	ask := func() (nfs.Entry, error) {
		entry, _, err := site.Ops.Lookup(ctx, nil, name)
		return entry, err
	}
	// A convoy shares lookups by itself, and its members must not wait for each other's here.
	if !site.Ops.Limits().Batches || !convoy.IsMember(ctx) {
		shared, _ := s.answers.LoadOrStore(key, sync.OnceValues(ask))
		ask = shared.(answer)
	} else if shared, found := s.answers.Load(key); found {
		ask = shared.(answer)
	}
	entry, err := ask()
	// A second try must ask again: for the directories too, if one of them has gone.
	if errors.Is(err, syscall.ESTALE) {
		s.answers.Clear()
	} else if entry.Attr.Type != nfs.Directory {
		s.answers.Delete(key)
	}
	if site.Remote {
		s.known.note(key, &entry)
	}
	return entry, err
}

// sharing returns a root on which the batch's paths share the lookups of their directories.
func (r *running) sharing(at tree.Location) engine.Root {
	ops := intercept.NewOps(at.Ops, func(ctx context.Context, c *intercept.Call) (err error) {
		if c.Op != intercept.Lookup {
			return c.Send(ctx)
		}
		c.Entry, err = r.lookups.lookUp(ctx, at.Site, c.Name)
		return err
	})
	return engine.Root{Ops: ops, Handle: at.Handle, Absolute: at.Absolute}
}
