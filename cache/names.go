package cache

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"rdmafs/internal/nfs"
	"rdmafs/internal/options"
	"rdmafs/internal/vfs"
)

// maxAbsent bounds how many absent names a directory remembers.
const maxAbsent = 4096

// directory is what is known of a directory's names. fs.mu guards it.
type directory struct {
	// current holds the names that were right when the directory was last seen. older holds
	// those from before it changed, which the kernel may still use to unlink an open file.
	current, older map[string]binding
	// absent holds the names that the server has said are not there.
	absent map[string]struct{}
	pages  map[nfs.Cookie]*page

	// changed is when the names were last doubted or altered, and mutated when this mount last altered them.
	changed, mutated moment
	// hidden holds the open files that have a hidden name here.
	hidden map[string]*content
	walk   *walk
}

type binding struct {
	node *node
	// leased is until when the kernel may use the name without asking.
	leased moment
	// listed says that the name came from a listing and has not been looked up since.
	listed bool
}

func (d *directory) known(name string) *node {
	if b, found := d.current[name]; found {
		return b.node
	}
	return d.older[name].node
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// unbind forgets all about a name.
func (l link) unbind() {
	d := l.parent.dir
	if n := d.known(l.name); n != nil {
		n.names = slices.DeleteFunc(n.names, func(other link) bool { return other == l })
	}
	delete(d.current, l.name)
	delete(d.older, l.name)
	delete(d.absent, l.name)
}

func (l link) bind(b binding, current bool) {
	l.unbind()
	b.node.names = append(b.node.names, l)
	if current {
		put(&l.parent.dir.current, l.name, b)
	} else {
		put(&l.parent.dir.older, l.name, b)
	}
}

func (l link) markAbsent() {
	l.unbind()
	if d := l.parent.dir; len(d.absent) >= maxAbsent {
		clear(d.absent)
	}
	put(&l.parent.dir.absent, l.name, struct{}{})
}

func (n *node) unbindAll() {
	for len(n.names) > 0 {
		n.names[0].unbind()
	}
}

func (n *node) unbindChildren() {
	for _, names := range []map[string]binding{n.dir.current, n.dir.older} {
		for name := range names {
			link{n, name}.unbind()
		}
	}
}

// doubtNames stops trusting every name in dir, here and in the kernel. The caller holds fs.mu.
func (fs *filesystem) doubtNames(dir *node) {
	d, now := dir.dir, fs.now()
	for name, b := range d.current {
		if b.leased > now {
			fs.notices.add(notice{node: dir.id, name: name})
		}
		put(&d.older, name, b)
	}
	d.current, d.absent, d.pages, d.changed = nil, nil, nil, now
}

// mergeRead merges what a lookup or a listing said about dir, and reports
// whether what it said about the names still holds. The caller holds fs.mu.
func (fs *filesystem) mergeRead(dir *node, update nfs.Update, sent moment) (current bool) {
	fs.merge(dir, update, sent, observed)
	if update.After == nil {
		return sent > dir.dir.changed
	}
	return sent > dir.dir.mutated && sameState(update.After, &dir.attr)
}

// entry needs fs.mu.
func (fs *filesystem) entry(n *node, now moment) vfs.Entry {
	n.content.withholdGrowth()
	return vfs.Entry{Node: n.id, Stat: fs.stat(n, now)}
}

// handOut binds a name to its node and returns it with a new reference. The caller holds fs.mu.
func (fs *filesystem) handOut(l link, b binding, current bool, now moment) vfs.Entry {
	entry := fs.entry(b.node, now)
	// The kernel would walk its own names for any user, without asking whether the directory may be searched.
	if current && fs.settings.Load().Lookups != options.LookupNone && !fs.settings.Load().Shared {
		entry.NameFresh = l.parent.remaining(now)
	}
	b.leased = now.add(entry.NameFresh)
	l.bind(b, current)
	b.node.references++
	return entry
}

// resolve checks a name and finds its directory.
func (fs *filesystem) resolve(name vfs.Name) (link, error) {
	dir, err := fs.node(name.Dir)
	switch {
	case err != nil:
		return link{}, err
	case dir.dir == nil:
		return link{}, syscall.ENOTDIR
	case len(name.Name) > fs.limits.MaxName:
		return link{}, syscall.ENAMETOOLONG
	case !nfs.ValidName(name.Name):
		return link{}, syscall.EINVAL
	}
	return link{dir, name.Name}, nil
}

// Lookup implements vfs.FS.
func (fs *filesystem) Lookup(ctx context.Context, who *nfs.Identity, name vfs.Name, createsNothing func() bool) (vfs.Entry, error) {
	l, err := fs.resolve(name)
	if err != nil {
		return vfs.Entry{}, err
	}
	entry, known, err := fs.lookupKnown(l, createsNothing)
	if !known {
		fs.counters.NameMisses.Inc()
		return fs.askName(ctx, who, l)
	}
	fs.counters.NameHits.Inc()
	if fs.settings.Load().Shared {
		if refusal := fs.Access(ctx, who, name.Dir, searchMask); refusal != nil {
			fs.Forget(entry.Node, 1)
			return vfs.Entry{}, refusal
		}
	}
	return entry, err
}

const searchMask = 1 // X_OK

func (fs *filesystem) lookupKnown(l link, createsNothing func() bool) (entry vfs.Entry, known bool, err error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.settings.Load().Lookups == options.LookupNone {
		return vfs.Entry{}, false, nil
	}
	now := fs.now()
	dirFresh := fs.fresh(l.parent, now)
	if _, absent := l.parent.dir.absent[l.name]; absent {
		return vfs.Entry{}, dirFresh && fs.settings.Load().Lookups == options.LookupAll, syscall.ENOENT
	}
	b, found := l.parent.dir.current[l.name]
	known = found && fs.delegated(b.node) && !b.node.maybeRenamed
	if found && !known && dirFresh && createsNothing != nil && fs.trusted(b, now) {
		unlocked(&fs.mu, func() { known = createsNothing() })
		known = known && l.parent.dir.current[l.name] == b
	}
	if !known {
		return vfs.Entry{}, false, nil
	}
	return fs.handOut(l, binding{node: b.node}, true, now), true, nil
}

// trusted reports whether a lookup that creates nothing may be answered from b: the name was just listed or leads to
// other known names. A kernel that asks although its lease still runs has a reason, such as a stale handle.
func (fs *filesystem) trusted(b binding, now moment) bool {
	onTheWay := b.node.dir != nil && len(b.node.dir.current)+len(b.node.dir.older)+len(b.node.dir.absent) > 0
	return b.leased <= now && (b.listed || onTheWay) && fs.fresh(b.node, now)
}

func (fs *filesystem) askName(ctx context.Context, who *nfs.Identity, l link) (vfs.Entry, error) {
	sent := fs.now()
	found, update, err := fs.ops.Lookup(ctx, who, l.onServer())
	if err != nil && !errors.Is(err, syscall.ENOENT) {
		return vfs.Entry{}, fs.checkStale(l.parent, err)
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	current := fs.mergeRead(l.parent, update, sent)
	overtaken := sent < l.parent.dir.mutated
	if err != nil {
		if current {
			l.markAbsent()
		} else if !overtaken {
			l.unbind()
		}
		return vfs.Entry{}, err
	}
	n, now := fs.intern(found, sent), fs.now()
	if overtaken && l.parent.dir.known(l.name) != nil {
		n.references++
		return fs.entry(n, now), nil
	}
	entry := fs.handOut(l, binding{node: n}, current, now)
	n.maybeRenamed = n.maybeRenamed && len(n.names) > 1
	return entry, nil
}

// confirmNames fails with ESTALE if another client has given one of n's names to something
// else, as an editor or a log rotation does. The kernel then looks the path up again.
func (fs *filesystem) confirmNames(ctx context.Context, who *nfs.Identity, n *node) error {
	var unlinked bool
	var names []link
	locked(&fs.mu, func() {
		// Linux's server answers for a removed file until it has closed it, which may be before
		// the first READ. A count of 0 is no proof, though: a server may give that for any file.
		unlinked = n.kind == nfs.Regular && n.attr.Links == 0
		if n.maybeRenamed || unlinked {
			names, n.maybeRenamed = slices.Clone(n.names), false
		}
	})
	if unlinked && len(names) == 0 {
		return fs.checkStale(n, syscall.ESTALE)
	}
	for _, l := range names {
		entry, err := fs.askName(ctx, who, l)
		fs.Forget(entry.Node, 1)
		switch {
		case err == nil && entry.Node == n.id, errors.Is(err, syscall.EACCES):
		case err == nil, errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ESTALE):
			return fs.checkStale(n, syscall.ESTALE)
		default:
			locked(&fs.mu, func() { n.maybeRenamed = true })
			return err
		}
	}
	return nil
}

// Known implements vfs.FS.
func (fs *filesystem) Known(name vfs.Name) (path string, inode uint64, known bool) {
	l, err := fs.resolve(name)
	if err != nil {
		return "", 0, false
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n := l.parent.dir.known(l.name)
	if n == nil {
		return "", 0, false
	}
	if path = l.name; l.parent.id != vfs.Root {
		path = l.parent.path() + "/" + path
	}
	return "/" + path, fs.inodes.of(&n.attr), true
}
