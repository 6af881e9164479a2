package tree

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// sync --delete only notes what the source lacks while it copies. When all has been copied without a failure, it searches
// that for the source itself, which a mount can lead to by another path. Only then does it remove anything.

var (
	errIncomplete   = errors.New("nothing was deleted, because of the failures above")
	errSourceWithin = errors.New("the source lies within the destination, so --delete would remove it")
)

// deletion is what the last step of a sync needs to know.
type deletion struct {
	mu      sync.Mutex
	pending []extraneous
	// sourceTops has, by inode number, the directories at which the walk of the source began or left the tree that it was in.
	sourceTops map[uint64][]nfs.Entry
	// aboveLinked has the handles of the directories that lie above what a link of the source has led to.
	aboveLinked sync.Map
}

// extraneous is what is to go from one directory.
type extraneous struct {
	job
	source             *engine.Node
	dir                nfs.Entry
	files, directories []string
	// blocked has the source's files that are to take the names of some of those directories.
	blocked map[string]*engine.Node
}

func (m *mirror) noteExtraneous(j job, source *engine.Node, dir *directory) {
	l := dir.listing
	dir.listing = nil // A hard link's record may keep the directory for long.
	if !m.Delete || dir.isForeign {
		return
	}
	if files, directories := l.extraneous(); len(files)+len(directories) > 0 {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.pending = append(m.pending, extraneous{j, source, dir.Entry, files, directories, l.blocked})
	}
}

func (d *deletion) noteSourceTop(dir nfs.Entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sourceTops == nil {
		d.sourceTops = map[uint64][]nfs.Entry{}
	}
	if tops := d.sourceTops[dir.Attr.FileID]; !slices.ContainsFunc(tops, func(top nfs.Entry) bool { return top.Handle == dir.Handle }) {
		d.sourceTops[dir.Attr.FileID] = append(tops, dir)
	}
}

// noteLinkedSource takes the place that a link of the source leads to. If that is in the destination, it is complained of.
func (j job) noteLinkedSource(ctx context.Context, place *engine.Place) {
	if place.Attr.Type == nfs.Directory {
		j.mirror.noteSourceTop(place.Entry)
	}
	for _, dir := range place.Above {
		if _, seen := j.mirror.aboveLinked.LoadOrStore(dir, nil); seen || j.top.Handle == "" {
			continue
		}
		attr, err := j.from.Ops.GetAttr(ctx, nil, dir)
		if above := (nfs.Entry{Handle: dir, Attr: attr}); err == nil && j.from.IsSame(ctx, above, j.to.Site, j.top) {
			j.complain("delete in", j.to.Name, fmt.Errorf("through a symbolic link, %w", errSourceWithin))
		} else if err == nil { // By another path, it may yet turn out to be in the destination.
			j.mirror.noteSourceTop(above)
		}
	}
}

// noteIfSource complains of a directory of the destination that is one of the source's.
func (j job) noteIfSource(ctx context.Context, path string, dir nfs.Entry) {
	j.mirror.mu.Lock()
	tops := j.mirror.sourceTops[dir.Attr.FileID]
	j.mirror.mu.Unlock()
	if slices.ContainsFunc(tops, func(top nfs.Entry) bool { return j.from.IsSame(ctx, top, j.to.Site, dir) }) {
		j.complain("delete in", path, errSourceWithin)
	}
}

func (d *deletion) deleteExtraneous(ctx context.Context) error {
	for _, step := range []func(extraneous, context.Context) error{extraneous.searchForSource, extraneous.delete} {
		if len(d.pending) > 0 && d.pending[0].failed.Load() {
			return errIncomplete
		}
		var directories sync.WaitGroup
		for _, e := range d.pending {
			e.pool.Go(&directories, nfs.Directory, func() {
				if err := step(e, ctx); err != nil {
					e.complain("delete in", e.copyPath(e.source), err)
				}
			})
		}
		directories.Wait()
	}
	return nil
}

// node returns the directory as the start of a walk.
func (e extraneous) node() *engine.Node {
	return &engine.Node{Item: engine.Item{Name: e.copyPath(e.source), Entry: e.dir}}
}

// spares takes a node below e.node.
func (e extraneous) spares(n *engine.Node) bool {
	isDir := n.Attr.Type == nfs.Directory
	if e.excludes(e.source, belowOperand(n), isDir || n.Refusal != 0) || isSilly(&n.Item) || isLivePart(&n.Item) {
		return true
	}
	// To remove a barred directory would end the mounts that other jobs have on it.
	return isDir && (isBarred(&n.Attr) || e.to.isOtherFilesystem(&n.Parent.Attr, n.Entry))
}

func (e extraneous) searchForSource(ctx context.Context) error {
	var search func(n *engine.Node)
	search = func(n *engine.Node) {
		if n.Attr.Type == nfs.Directory && !e.spares(n) {
			e.noteIfSource(ctx, n.Path(), n.Entry)
			_ = e.pool.Each(ctx, e.to.Ops, n, search) // What cannot be listed cannot be emptied either.
		}
	}
	parent := e.node()
	for _, name := range e.directories {
		entry, _, err := e.to.Ops.Lookup(ctx, nil, nfs.Name{Dir: e.dir.Handle, Name: name})
		if err == nil {
			search(&engine.Node{Item: engine.Item{Name: name, Entry: entry}, Parent: parent})
		} else if !nfs.IsGone(err) {
			return err
		}
	}
	return ctx.Err()
}

func (e extraneous) delete(ctx context.Context) (err error) {
	if _, err := e.from.Ops.GetAttr(ctx, nil, e.source.Handle); err != nil {
		return fmt.Errorf("its source has gone: %w", err)
	}
	if e.dir.Attr, err = e.to.Ops.GetAttr(ctx, nil, e.dir.Handle); err != nil {
		return err
	}
	dir := e.to.directory(ctx, e.dir)
	e.allowUnlocking(ctx, dir)
	remover := Remover{Recursive: true, Complain: e.complain, Journal: &e.Journal, spares: e.spares, unlocks: true}
	parent := e.node()
	// remove reports whether the name is free.
	remove := func(ctx context.Context, n *engine.Node) bool {
		if e.spares(n) {
			return false
		}
		dir.beginChange()
		return remover.remove(ctx, e.pool, e.to.Site, n, nfs.Name{Dir: e.dir.Handle, Name: n.Name, Was: n.Handle})
	}
	var files sync.WaitGroup
	e.pool.GoInConvoys(ctx, &files, len(e.files), func(ctx context.Context, i int) {
		if n := e.confirm(ctx, parent, e.files[i]); n != nil && n.Attr.Type != nfs.Directory {
			remove(ctx, n)
		}
	})
	files.Wait()
	var directories sync.WaitGroup
	for _, name := range e.directories {
		e.pool.Go(&directories, nfs.Directory, func() {
			if source := e.blocked[name]; source != nil {
				e.replaceDirectory(ctx, source, dir, remove)
			} else if n := e.confirm(ctx, parent, name); n != nil {
				remove(ctx, n)
			}
		})
	}
	directories.Wait()
	if e.DryRun || !dir.changed.Load() {
		return nil
	}
	return errors.Join(e.preserve(ctx, e.source, e.dir, e.directoryExtras(ctx, e.source), true), e.to.syncDir(e.dir.Handle))
}

// confirm returns nil unless the destination still has a name and the source still lacks it. A listing may miss a name that is being replaced.
func (e extraneous) confirm(ctx context.Context, parent *engine.Node, name string) *engine.Node {
	n := &engine.Node{Item: engine.Item{Name: name}, Parent: parent}
	_, _, err := e.from.Ops.Lookup(ctx, nil, nfs.Name{Dir: e.source.Handle, Name: name})
	if errors.Is(err, syscall.ENOENT) {
		if n.Entry, _, err = e.to.Ops.Lookup(ctx, nil, nfs.Name{Dir: e.dir.Handle, Name: name}); err == nil {
			return n
		}
	}
	if err != nil && !errors.Is(err, syscall.ENOENT) && !e.excludes(e.source, "/"+name, true) {
		e.complain("remove", n.Path(), err)
	}
	return nil
}

// replaceDirectory copies a file, and removes the directory that has its name when the copy is whole.
func (e extraneous) replaceDirectory(ctx context.Context, source *engine.Node, in *directory, remove func(context.Context, *engine.Node) bool) {
	t := target{Name: nfs.Name{Dir: in.Handle, Name: source.Name}, in: in}
	t.clear = func(ctx context.Context) error {
		old, _, err := e.to.Ops.Lookup(ctx, nil, t.Name)
		if err == nil && !remove(ctx, &engine.Node{Item: engine.Item{Name: source.Name, Entry: old}, Parent: e.node()}) {
			err = fmt.Errorf("the destination exists, and holds something that is spared: %w", syscall.ENOTEMPTY)
		}
		return err
	}
	e.visit(ctx, source, t)
}
