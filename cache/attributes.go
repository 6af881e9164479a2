package cache

import (
	"context"
	"errors"
	"syscall"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/options"
	"rdmafs/internal/vfs"
)

// origin says whether a reply answers a change that this mount made to the object.
type origin bool

const (
	observed origin = false
	mutated  origin = true
)

// merge takes in what a call that was sent at the given moment said about n. It is the
// only place where attributes change, and where other clients' changes are noticed.
// The caller holds fs.mu.
func (fs *filesystem) merge(n *node, update nfs.Update, sent moment, from origin) {
	n.changedHere = n.changedHere || from == mutated
	after := update.After
	if after == nil || !n.is(after) {
		if from == mutated || after != nil {
			fs.doubt(n)
		}
		return
	}
	same := sameState(after, &n.attr)
	// Replies arrive out of order, so one whose call overlapped another's has to prove that it is newer.
	if sent < n.merged && !same && after.Change <= n.attr.Change {
		if after.Change == n.attr.Change { // Two states within one tick of the server's clock.
			fs.doubt(n)
		}
		return
	}

	bounds := fs.lifetimes(n)
	switch {
	case !same:
		fs.noteChange(n, update, from)
		n.lifetime = bounds.Min
	case sent > n.fetched.add(n.lifetime):
		n.lifetime = min(max(2*n.lifetime, bounds.Min), bounds.Max)
	}
	n.attr, n.fetched = *after, max(n.fetched, sent)
	if !same {
		n.merged = fs.now()
	} else {
		n.merged = max(n.merged, sent)
	}
}

// sameState ignores what reading a file or allocating its blocks late can alter.
func sameState(a, b *nfs.Attr) bool {
	return a.Change == b.Change && a.Size == b.Size && a.Mtime == b.Mtime && a.Ctime == b.Ctime &&
		a.Mode == b.Mode && a.Links == b.Links && a.UID == b.UID && a.GID == b.GID
}

// noteChange drops whatever the change from n.attr to update.After may have outdated.
func (fs *filesystem) noteChange(n *node, update nfs.Update, from origin) {
	after := update.After
	n.noteSize(after.Size, from)
	ownersChanged := after.Mode != n.attr.Mode || after.UID != n.attr.UID || after.GID != n.attr.GID
	if from == mutated && update.HasBefore && update.Before == n.attr.Change && !ownersChanged {
		return // The server vouches that nothing else happened.
	}
	n.rights = nil
	n.pagesEpoch++
	if n.dir != nil {
		fs.doubtNames(n)
	}
	// Another client's write cannot be told from ours here. The next open drops the pages in any case.
	if from == mutated || n.content != nil && n.content.end.Load() > 0 {
		return
	}
	n.maybeRenamed = true
	fs.outdateData(n)
}

// outdateData drops what is prefetched of n, and has the kernel drop what it holds. The caller holds fs.mu.
func (fs *filesystem) outdateData(n *node) {
	n.pagesEpoch++
	n.unannounced = true
	if n.content != nil {
		n.content.epoch.Add(1)
	}
	fs.notices.add(notice{node: n.id, data: n.content != nil})
}

// doubt makes the next use of n's attributes ask the server. The caller holds fs.mu.
func (fs *filesystem) doubt(n *node) {
	n.doubted = fs.now()
	n.merged = n.doubted
}

func (fs *filesystem) lifetimes(n *node) options.Lifetime {
	if n.kind == nfs.Directory {
		return fs.settings.Load().DirAttributes
	}
	return fs.settings.Load().FileAttributes
}

// remaining returns how much longer n's attributes are fresh by their age. The caller holds fs.mu.
func (n *node) remaining(now moment) time.Duration {
	if n.fetched < n.doubted {
		return 0
	}
	return max(0, time.Duration(n.fetched.add(n.lifetime)-now))
}

// fresh needs fs.mu.
func (fs *filesystem) fresh(n *node, now moment) bool { return n.remaining(now) > 0 || fs.delegated(n) }

// delegated reports whether the server promises that n is as we know it. The caller holds fs.mu.
func (fs *filesystem) delegated(n *node) bool {
	return n.promised && n.fetched >= n.doubted && fs.ops.Delegated(n.handle)
}

// stat needs fs.mu.
func (fs *filesystem) stat(n *node, now moment) vfs.Stat {
	s := vfs.Stat{Attr: n.attr, Fresh: n.remaining(now)}
	s.FileID = fs.inodes.of(&n.attr)
	if c := n.content; c != nil {
		if end := c.end.Load(); end > 0 {
			s.Size, s.Fresh = max(s.Size, end), 0 // The times have yet to move.
		}
		if c.hidden != nil && s.Links > 0 {
			s.Links--
		}
	}
	if n.losingName() || n.mayHideData() {
		s.Fresh = 0
	}
	return s
}

// record merges the outcome of a call on n, and returns its error.
func (fs *filesystem) record(n *node, update nfs.Update, sent moment, from origin, err error) error {
	locked(&fs.mu, func() { fs.merge(n, update, sent, from) })
	return fs.checkStale(n, err)
}

// revalidate asks the server for n's attributes.
func (fs *filesystem) revalidate(ctx context.Context, who *nfs.Identity, n *node) error {
	fs.counters.AttributeMisses.Inc()
	sent := fs.now()
	attr, err := fs.ops.GetAttr(ctx, who, n.handle)
	if err == nil {
		locked(&fs.mu, func() {
			if !n.is(&attr) {
				err = syscall.ESTALE
			}
			fs.merge(n, nfs.Update{After: &attr}, sent, observed)
		})
	}
	return fs.checkStale(n, err)
}

// attributes returns n's attributes, from the server if they are not fresh.
func (fs *filesystem) attributes(ctx context.Context, who *nfs.Identity, n *node) (vfs.Stat, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if now := fs.now(); fs.fresh(n, now) {
		fs.counters.AttributeHits.Inc()
		return fs.stat(n, now), nil
	}
	var err error
	if unlocked(&fs.mu, func() { err = fs.revalidate(ctx, who, n) }); err != nil {
		return vfs.Stat{}, err
	}
	return fs.stat(n, fs.now()), nil
}

// GetAttr returns a node's attributes. It first sends what has been written, so that the times include it.
func (fs *filesystem) GetAttr(ctx context.Context, who *nfs.Identity, id vfs.NodeID) (vfs.Stat, error) {
	n, err := fs.flushed(ctx, id, written)
	if err == nil {
		err = fs.publishHiddenData(ctx, n)
	}
	if err != nil {
		return vfs.Stat{}, err
	}
	stat, err := fs.settledAttributes(ctx, who, n)
	if err == nil {
		fs.contentOf(n).announceGrowth(ctx)
	} else if fs.outlivesName(n, err) {
		return fs.lastAttributes(n, nfs.SetAttr{}), nil
	}
	return stat, err
}

// flushed returns a node once the data written to it so far has come as far as goal.
func (fs *filesystem) flushed(ctx context.Context, id vfs.NodeID, goal extentState) (*node, error) {
	n, err := fs.node(id)
	if err != nil {
		return nil, err
	}
	if c := fs.contentOf(n); c != nil {
		err = c.flush(ctx, goal)
	}
	return n, err
}

func (fs *filesystem) contentOf(n *node) *content {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return n.content
}

// SetAttr changes a node's attributes.
func (fs *filesystem) SetAttr(ctx context.Context, who *nfs.Identity, id vfs.NodeID, change nfs.SetAttr) (vfs.Stat, error) {
	// A server lets the owner truncate whatever the mode, because it cannot tell this from ftruncate(2).
	if change.Size != nil {
		if err := fs.mayWrite(ctx, who, id); err != nil {
			return vfs.Stat{}, err
		}
	}
	stat, err := fs.setAttr(ctx, who, id, change, func(n *node) (nfs.Update, error) {
		return fs.ops.SetAttr(ctx, who, n.handle, change)
	})
	// The kernel sends an empty change before a write to a set-id file, and Ganesha allows one only to the owner.
	if change == (nfs.SetAttr{}) && errors.Is(err, syscall.EPERM) {
		return fs.GetAttr(ctx, who, id)
	}
	if n, _ := fs.node(id); n != nil && n.kind != nfs.Regular && fs.outlivesName(n, err) {
		return fs.lastAttributes(n, change), nil
	}
	return stat, err
}

func (fs *filesystem) setAttr(ctx context.Context, who *nfs.Identity, id vfs.NodeID, change nfs.SetAttr, call func(*node) (nfs.Update, error)) (vfs.Stat, error) {
	if change.Size != nil && *change.Size > fs.limits.MaxFileSize {
		return vfs.Stat{}, syscall.EFBIG
	}
	n, sent, err := fs.mutate(ctx, id, effect(change.Size != nil), call)
	if err != nil {
		return vfs.Stat{}, err
	}
	stat := fs.attributesAfterChange(ctx, who, n, sent)
	if c := fs.contentOf(n); change.Size == nil {
		c.announceGrowth(ctx)
	} else { // The kernel writes no page during a truncation, so it could drop none.
		c.noteShown(stat.Size)
	}
	return stat, nil
}

// effect says whether a change reaches a file's data.
type effect bool

const (
	keepsData  effect = false
	altersData effect = true
)

// mutate makes a call that changes a node other than by writing to it.
func (fs *filesystem) mutate(ctx context.Context, id vfs.NodeID, does effect, call func(*node) (nfs.Update, error)) (n *node, sent moment, err error) {
	// Data sent, or sent again, after this change would undo it or be refused because of it.
	if n, err = fs.flushed(ctx, id, committed); err != nil {
		return nil, 0, err
	}
	// Before it changes a file's data, the kernel writes or drops the pages itself.
	if c := fs.contentOf(n); c != nil && does == keepsData {
		if err := c.publish(ctx); err != nil {
			return nil, 0, err
		}
	}
	sent = fs.now()
	update, err := call(n)
	if errors.Is(err, syscall.EOPNOTSUPP) {
		return nil, 0, err
	}
	if c := fs.contentOf(n); c != nil && does == altersData {
		c.epoch.Add(1)
	}
	if err != nil && ctx.Err() != nil && does == altersData { // It goes on, and the kernel is told that it failed.
		locked(&fs.mu, func() { fs.outdateData(n) })
	}
	return n, sent, fs.record(n, update, sent, mutated, err)
}

// attributesAfterChange cannot fail, because the change has been made.
func (fs *filesystem) attributesAfterChange(ctx context.Context, who *nfs.Identity, n *node, sent moment) vfs.Stat {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n.fetched < max(sent, n.doubted) {
		unlocked(&fs.mu, func() { _ = fs.revalidate(ctx, who, n) }) // If it fails, the attributes are handed out as not fresh.
	}
	return fs.stat(n, fs.now())
}

// ReadLink returns the target of a symbolic link.
func (fs *filesystem) ReadLink(ctx context.Context, who *nfs.Identity, id vfs.NodeID) (string, error) {
	n, err := fs.node(id)
	if err != nil {
		return "", err
	}
	target, err := fs.ops.ReadLink(ctx, who, n.handle)
	return target, fs.checkStale(n, err)
}
