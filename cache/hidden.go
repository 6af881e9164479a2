package cache

import (
	"context"
	"crypto/rand"
	"maps"
	"strings"
	"syscall"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/order"
	"rdmafs/internal/sys/userns"
	"rdmafs/internal/vfs"
)

// releaseLag is how long a name's removal waits to see whether a file that has been
// closed is really still open. The kernel reports the last close after close(2) returns.
const releaseLag = 20 * time.Millisecond

// hiddenName keeps a file alive on the server from the loss of its name to its last close.
type hiddenName struct {
	link
	// who made the name, and so may remove it.
	who *nfs.Identity
	// moved says that the file's own name was renamed to this one, rather than linked.
	moved bool
}

// hiding says what becomes of the name of a file that is hidden.
type hiding bool

const (
	moveName hiding = false
	// keepName leaves it for a rename to replace, so that other clients never find it missing.
	keepName hiding = true
)

// hiddenPrefix starts as administrators' clean-up jobs expect, and goes on to mark this daemon's names.
var hiddenPrefix = ".nfs" + rand.Text()[:10]

func newHiddenName() string { return hiddenPrefix + rand.Text()[:14] }

// conceals reports whether a name in p is one of our hidden ones, or was when p was asked for. The caller holds fs.mu.
func (p *page) conceals(name string) bool {
	return p.dir.hidden[name] != nil || p.sent < p.dir.mutated && strings.HasPrefix(name, hiddenPrefix)
}

// CreateUnnamed makes a file that lasts until its last close unless Link names it, as O_TMPFILE does.
func (fs *filesystem) CreateUnnamed(ctx context.Context, who *nfs.Identity, dir vfs.NodeID, perm, umask nfs.Mode, flags int) (vfs.Entry, vfs.File, error) {
	name := vfs.Name{Dir: dir, Name: newHiddenName()}
	l, err := fs.resolve(name)
	if err != nil {
		return vfs.Entry{}, nil, err
	}
	if err := fs.lockHiding(ctx); err != nil {
		return vfs.Entry{}, nil, err
	}
	defer fs.unlockHiding()
	entry, f, err := fs.Create(ctx, who, name, perm, umask, flags|syscall.O_EXCL)
	if err != nil {
		if ctx.Err() != nil { // The creation may go on, and this follows it.
			fs.workers.Go(func() { _, _ = fs.ops.Remove(fs.life, who, l.onServer(), false) })
		}
		return vfs.Entry{}, nil, err
	}
	fs.setHidden(f.(*file).content, &hiddenName{link: l, who: who})
	entry.Links, entry.NameFresh = 0, 0
	return entry, f, nil
}

func (fs *filesystem) lockHiding(ctx context.Context) error {
	select {
	case fs.hiding <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (fs *filesystem) unlockHiding() { <-fs.hiding }

// displace runs a change that takes the first of the names from its file. If that file needs a hidden name,
// change is given its content, and runs to its end: stopped halfway, it would leave a name missing or a hidden one behind.
func (fs *filesystem) displace(ctx context.Context, change func(ctx context.Context, open *content) error, names ...link) error {
	leave, err := fs.barOpens(ctx, names[0])
	if err != nil {
		return err
	}
	open, err := fs.claimForHiding(ctx, names[0])
	if open == nil {
		defer leave()
		if err != nil {
			return err
		}
		return change(ctx, nil)
	}
	return fs.ops.Together(ctx, fs.targets(names...), func(ctx context.Context) error { return change(ctx, open) }, func() {
		open.unreference()
		fs.unlockHiding()
		leave()
	})
}

func (fs *filesystem) targets(names ...link) (targets []order.Target) {
	for _, l := range names {
		targets = append(targets, order.Names(fs.occupied(l))...)
	}
	return targets
}

// claimForHiding returns the content of the file at l, if that is open here and has no hidden name.
// The caller then holds a reference to it, and fs.hiding.
func (fs *filesystem) claimForHiding(ctx context.Context, l link) (*content, error) {
	n := fs.known(l)
	if n == nil {
		return nil, nil
	}
	c := fs.contentOf(n)
	if c == nil {
		return nil, nil
	}
	if open, err := c.staysOpen(ctx); !open {
		return nil, err
	}
	if err := fs.lockHiding(ctx); err != nil {
		return nil, err
	}
	if !fs.keepOpen(c) {
		fs.unlockHiding()
		return nil, nil
	}
	return c, nil
}

// hide gives the file at l a hidden name. The caller holds fs.hiding.
func (fs *filesystem) hide(ctx context.Context, who *nfs.Identity, c *content, l link, how hiding) error {
	name := &hiddenName{link: link{l.parent, newHiddenName()}, who: who}
	if how == moveName || fs.protected(who, l, c.node) || fs.link(ctx, who, c.node, name.link) != nil {
		if err := fs.rename(ctx, who, l, name.link); err != nil {
			return err
		}
		name.moved = true
	}
	fs.setHidden(c, name)
	return nil
}

// protected reports whether a sticky directory may let who make a name for n, and then not remove it.
func (fs *filesystem) protected(who *nfs.Identity, l link, n *node) bool {
	uid := userns.RealUID()
	if who != nil {
		uid = who.UID
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return l.parent.attr.Mode&syscall.S_ISVTX != 0 && uid != n.attr.UID && uid != l.parent.attr.UID
}

// keepOpen takes a reference to c, unless it is closed or hidden already.
func (fs *filesystem) keepOpen(c *content) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if c.references == 0 || c.hidden != nil {
		return false
	}
	c.references++
	return true
}

// setHidden records c's hidden name, or with nil that it has none. The caller holds fs.hiding.
func (fs *filesystem) setHidden(c *content, name *hiddenName) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	old := c.hidden
	if c.hidden = name; name != nil {
		name.unbind()
		name.parent.references++
		put(&name.parent.dir.hidden, name.name, c)
	}
	if old != nil {
		delete(old.parent.dir.hidden, old.name)
		fs.unreference(old.parent, 1)
		fs.doubt(c.node) // Its link count and ctime have moved.
	}
}

// unhide undoes hide after the rename onto original has failed. The caller holds fs.hiding.
func (fs *filesystem) unhide(ctx context.Context, c *content, original link) {
	defer fs.setHidden(c, nil)
	if name := c.hidden; name.moved {
		fs.reportLeftover(name, fs.rename(ctx, name.who, name.link, original))
	} else {
		fs.reportLeftover(name, fs.remove(ctx, name.who, name.link, false))
	}
}

// removeHidden removes the hidden name of a file that has been closed.
func (fs *filesystem) removeHidden(c *content) {
	fs.hiding <- struct{}{}
	defer fs.unlockHiding()
	// The name stays on record until it is gone, so that listings leave it out and a removal of its directory waits.
	defer fs.setHidden(c, nil)
	if name := c.hidden; name != nil {
		fs.reportLeftover(name, fs.remove(fs.life, name.who, name.link, false))
	}
}

// losingName reports whether a hidden name of n is being removed, which may or may not show in its link count. The caller holds fs.mu.
func (n *node) losingName() bool {
	select {
	case <-n.nameLost:
		return false
	default:
		return n.nameLost != nil
	}
}

// awaitLostName waits for the latest removal of a hidden name of n, and returns its n.nameLost.
func (fs *filesystem) awaitLostName(ctx context.Context, n *node) (<-chan struct{}, error) {
	var lost <-chan struct{}
	var losing bool
	locked(&fs.mu, func() { lost, losing = n.nameLost, n.losingName() })
	if !losing {
		return lost, nil
	}
	select {
	case <-lost:
		return lost, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// settledAttributes is attributes at a time when no hidden name of n is being removed.
func (fs *filesystem) settledAttributes(ctx context.Context, who *nfs.Identity, n *node) (vfs.Stat, error) {
	for {
		lost, err := fs.awaitLostName(ctx, n)
		if err != nil {
			return vfs.Stat{}, err
		}
		stat, err := fs.attributes(ctx, who, n)
		var settled bool
		locked(&fs.mu, func() { settled = n.nameLost == lost })
		if err != nil || settled {
			return stat, err
		}
	}
}

func (fs *filesystem) reportLeftover(name *hiddenName, err error) {
	if err != nil && !isGone(err) {
		fs.log.Warnf("the hidden file %s is left on the server: %v", name.name, err)
	}
}

// evacuate moves this mount's hidden files out of the directory at l, which is about to go, into its parent.
func (fs *filesystem) evacuate(ctx context.Context, who *nfs.Identity, l link) error {
	if len(fs.hiddenIn(l)) == 0 {
		return nil
	}
	if err := fs.lockHiding(ctx); err != nil {
		return err
	}
	return fs.ops.Together(ctx, fs.targets(l), func(ctx context.Context) error {
		for name, c := range fs.hiddenIn(l) {
			moved := &hiddenName{link: link{l.parent, name}, who: who, moved: true}
			if err := fs.rename(ctx, who, c.hidden.link, moved.link); err == nil {
				fs.setHidden(c, moved)
			} else if !isGone(err) {
				return syscall.ENOTEMPTY
			}
		}
		return nil
	}, fs.unlockHiding)
}

func (fs *filesystem) hiddenIn(l link) map[string]*content {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n := l.parent.dir.known(l.name); n != nil && n.dir != nil {
		return maps.Clone(n.dir.hidden)
	}
	return nil
}
