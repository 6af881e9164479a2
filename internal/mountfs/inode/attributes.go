package inode

import (
	"context"
	"syscall"
	"time"

	"rdmafs/internal/mountfs/attr"
	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/nfs"
	"rdmafs/internal/options"
	"rdmafs/internal/vfs"
)

func (m *Mount) lifetimeOf(kind nfs.FileType) options.Lifetime {
	if kind == nfs.Directory {
		return m.Settings().DirAttributes
	}
	return m.Settings().FileAttributes
}

// Merge takes in a reply, and drops whatever that shows to be out of date. then, if not nil, runs under the same hold of the mutex.
func (n *Inode) Merge(reply attr.Reply, then func(*attr.State)) {
	m := n.Mount
	n.With(func(s *attr.State) {
		unsafeEnd := n.UnsafeEnd()
		outdated := s.Merge(reply, attr.Circumstances{Clock: &m.Clock, Lifetime: m.lifetimeOf(n.Kind), UnsafeEnd: unsafeEnd, Immutable: m.Settings().Immutable})
		if outdated.Outgrew {
			n.Kernel.Outgrew()
		} else if outdated.Shrank { // No write of ours shortens a file, so one that shows that has met another client's truncation.
			n.Kernel.Shrank(max(s.Attr.Size, unsafeEnd), unsafeEnd > 0 || !reply.IsOurChange)
		}
		if outdated.Names {
			n.invalidateNames()
		}
		switch {
		case outdated.Immutability:
			n.Rewritten.Store(true)
		case outdated.DataAtNextOpen:
			n.Kernel.Changed()
			if c := n.Content(); c != nil {
				c.DoubtData()
			}
		case outdated.DataNow:
			n.DropData()
		}
		if then != nil {
			then(s)
		}
	})
}

func (n *Inode) invalidateNames() {
	if n.Dir != nil && n.Dir.Invalidate() {
		n.Mount.Kernel.ExpireNames(n.ID, n.Dir)
	}
}

// Record merges the outcome of a call, and returns its error.
func (n *Inode) Record(reply attr.Reply, err error) error {
	if reply.After != nil || reply.IsOurChange {
		n.Merge(reply, nil)
	}
	return n.CheckStale(err)
}

// DropData has what is cached of the file's data dropped, here and in the kernel.
func (n *Inode) DropData() {
	if c := n.Content(); c != nil {
		c.DropData()
	} else {
		n.Kernel.Invalidate()
	}
}

// Doubt makes the next use of the attributes ask the server.
func (n *Inode) Doubt() { n.With(func(s *attr.State) { s.Doubt(&n.Mount.Clock) }) }

func (n *Inode) shortenLifetime() {
	n.With(func(s *attr.State) {
		if s.Shorten(n.Mount.lifetimeOf(n.Kind).Max) {
			n.Kernel.InvalidateAttributes()
			n.invalidateNames()
		}
	})
}

// Trust says why an inode's attributes may be used without asking.
type Trust struct {
	// For is how much longer they may be by their age. Delegated says that the server promises to report any change.
	For       time.Duration
	Delegated bool
}

// IsFresh reports whether they may.
func (t Trust) IsFresh() bool { return t.For > 0 || t.Delegated }

// TrustIn is for a caller of With.
func (n *Inode) TrustIn(s *attr.State) Trust {
	return Trust{s.TrustedFor(n.Mount.Clock.Now()), s.UnderDelegation && s.WasAskedSince(0) && n.Mount.Ops.Delegated(n.Handle)}
}

// Trust returns that of now.
func (n *Inode) Trust() (trust Trust) {
	n.With(func(s *attr.State) { trust = n.TrustIn(s) })
	return trust
}

// UnsafeEnd returns where the data that is not yet safe on the server ends, or 0.
func (n *Inode) UnsafeEnd() uint64 {
	if c := n.Content(); c != nil {
		return c.UnsafeEnd()
	}
	return 0
}

// Size includes what has not been sent.
func (n *Inode) Size() (size uint64) {
	n.With(func(s *attr.State) { size = max(s.Attr.Size, n.UnsafeEnd()) })
	return size
}

// Stat returns the attributes as they are known here.
func (n *Inode) Stat() vfs.Stat {
	n.mu.Lock()
	defer n.mu.Unlock()
	stat := vfs.Stat{Attr: n.state.Attr, Fresh: n.state.TrustedFor(n.Mount.Clock.Now())}
	if n.Kernel.IsDropping() { // A read must then ask for the attributes first, which waits until the outdated pages are gone.
		stat.Fresh = 0
	}
	stat.FileID = n.Number
	if c := n.Content(); c != nil {
		return c.Overlay(stat)
	}
	return stat
}

// Entry hands out a reference that the caller has taken.
func (n *Inode) Entry(nameFresh time.Duration) vfs.Entry {
	stat := n.Stat()
	n.Kernel.WithholdEntry(stat.Size)
	return vfs.Entry{Node: n.ID, Stat: stat, NameFresh: nameFresh}
}

// Revalidate asks the server for the attributes.
func (n *Inode) Revalidate(ctx context.Context, who *nfs.Identity) error {
	n.Mount.Counters.AttributeMisses.Inc()
	sent := n.Mount.Calling(ctx)
	got, err := n.Mount.Ops.GetAttr(ctx, who, n.Handle)
	if err == nil {
		n.Merge(attr.Reply{Update: nfs.Update{After: &got}, Sent: sent}, func(s *attr.State) {
			if !s.Describes(&got) {
				err = syscall.ESTALE
			}
		})
	}
	return n.CheckStale(err)
}

// Attributes returns them, from the server if they are not fresh.
func (n *Inode) Attributes(ctx context.Context, who *nfs.Identity) (vfs.Stat, error) {
	if n.Trust().IsFresh() {
		n.Mount.Counters.AttributeHits.Inc()
	} else if err := n.Revalidate(ctx, who); err != nil {
		return vfs.Stat{}, err
	}
	return n.Stat(), nil
}

// AttributesAfter returns them as of a change that was sent at the given moment. It cannot fail, because the change has been made.
func (n *Inode) AttributesAfter(ctx context.Context, who *nfs.Identity, sent moment.Moment) vfs.Stat {
	var known bool
	n.With(func(s *attr.State) { known = s.WasAskedSince(sent) })
	if !known {
		_ = n.Revalidate(ctx, who) // If it fails, the attributes are handed out as not fresh.
	}
	return n.Stat()
}
