package namespace

import (
	"context"
	"errors"
	"syscall"

	"rdmafs/internal/mountfs/attr"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/mountfs/rights"
	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// Occupied is OnServer for a name that is to be removed or replaced.
func (name Name) Occupied() nfs.Name {
	onServer := name.OnServer()
	if n := name.Known(); n != nil {
		onServer.Was = n.Handle
	}
	return onServer
}

// noteLinksMoved follows a change to one of an object's names, which moves its link count and its ctime. It takes nil.
func noteLinksMoved(n *inode.Inode, sent moment.Moment) {
	if n != nil {
		n.Merge(attr.Reply{Sent: sent, IsOurChange: true}, nil)
	}
}

// noteChange takes in the outcome of a call that set out to change the name.
// It returns what the name stood for, and the moment at which its new state is confirmed.
// That is 0 if another client's change to the directory was noticed during the call, since it may have been the later one.
func (name Name) noteChange(update nfs.Update, sent moment.Moment, err error) (was *inode.Inode, confirmed moment.Moment) {
	dir := name.Parent
	overtaken := !dir.Dir.Trusts(sent)
	node, confirmed := dir.Dir.NoteChange(name.Text, err == nil, func() (stamp moment.Moment) {
		if err == nil && update.After == nil { // Nothing says that another client had left the name alone.
			dir.Dir.Invalidate()
		}
		dir.Merge(attr.Reply{Update: update, Sent: sent, IsOurChange: true}, func(*attr.State) { stamp = dir.Mount.Clock.Stamp() })
		return stamp
	})
	if overtaken {
		confirmed = 0
	}
	if node == nil {
		return nil, confirmed
	}
	if err != nil {
		name.expireInKernel()
	}
	noteLinksMoved(node.Object, sent)
	return node.Object, confirmed
}

// NoteAbandoned follows a change to the name that goes on without its caller. Lookups then ask the server, and so wait for it.
func (name Name) NoteAbandoned(cause error) {
	name.noteChange(nfs.Update{}, name.Parent.Mount.Clock.Stamp(), cause)
}

// HandOut binds a name that this mount has made, to an inode that the caller has a reference to.
func (name Name) HandOut(n *inode.Inode, confirmed moment.Moment) vfs.Entry {
	return n.Entry(name.Parent.Dir.Bind(name.Text, inode.Binding{Node: &n.Names, Confirmed: confirmed}, leaseIn(name.Parent)))
}

// Add makes the name by a call, and hands out what that made or found. The call is given mode and umask as the directory's default ACL leaves them.
func (name Name) Add(ctx context.Context, who *nfs.Identity, mode, umask *nfs.Mode, call func() (made nfs.Entry, dir nfs.Update, isNew bool, _ error)) (*inode.Inode, vfs.Entry, error) {
	var noACL bool
	var err error
	if mode != nil {
		if noACL, err = rights.Inherit(ctx, name.Parent, who, mode, umask); err != nil {
			return nil, vfs.Entry{}, err
		}
	}
	sent := name.Parent.Mount.Calling(ctx)
	made, update, isNew, err := call()
	_, confirmed := name.noteChange(update, sent, err)
	if err != nil {
		return nil, vfs.Entry{}, name.Parent.CheckStale(err)
	}
	n := name.Parent.Mount.Intern(made, sent)
	n.With(func(s *attr.State) {
		if s.Attr.Change != made.Attr.Change { // Another request has seen the object, perhaps before an exclusive creation gave it its mode.
			s.Doubt(&n.Mount.Clock)
		}
		if isNew && noACL {
			s.NoteNoACLs()
		}
	})
	return n, name.HandOut(n, confirmed), nil
}

// LinkTo gives an object the name, and leaves that unbound.
func (name Name) LinkTo(ctx context.Context, who *nfs.Identity, n *inode.Inode) (confirmed moment.Moment, _ error) {
	sent := n.Mount.Calling(ctx)
	update, err := n.Mount.Ops.Link(ctx, who, n.Handle, name.OnServer())
	_, confirmed = name.noteChange(update, sent, err)
	return confirmed, n.Record(attr.Reply{Sent: sent, IsOurChange: true}, name.Parent.CheckStale(err))
}

// Remove takes the name away.
func (name Name) Remove(ctx context.Context, who *nfs.Identity, isDirectory bool) error {
	m := name.Parent.Mount
	sent := m.Calling(ctx)
	update, err := m.Ops.Remove(ctx, who, name.Occupied(), isDirectory)
	was, confirmed := name.noteChange(update, sent, err)
	if err == nil && was != nil {
		was.NoteRemoval()
	}
	if err == nil || errors.Is(err, syscall.ENOENT) {
		name.Parent.Dir.MarkAbsent(name.Text, confirmed, confirmed)
	}
	return name.Parent.CheckStale(notEmpty(err))
}

// notEmpty settles on one of the two errors that POSIX allows for a directory that is in the way.
func notEmpty(err error) error {
	if errors.Is(err, syscall.EEXIST) {
		return syscall.ENOTEMPTY
	}
	return err
}

// RenameTo moves the name, and replaces whatever has the new one.
func (name Name) RenameTo(ctx context.Context, who *nfs.Identity, target Name) error {
	m := name.Parent.Mount
	// A lookup that overlaps the call may already find the names as the call leaves them.
	moved, replaced, source := name.Known(), target.Known(), name.Parent.Dir.Find(name.Text)
	sent := m.Calling(ctx)
	sourceUpdate, targetUpdate, err := m.Ops.Rename(ctx, who, name.Occupied(), target.Occupied())
	name.noteChange(sourceUpdate, sent, err)
	_, confirmed := target.noteChange(targetUpdate, sent, err)
	if err != nil {
		return name.Parent.CheckStale(target.Parent.CheckStale(notEmpty(err)))
	}
	if moved != replaced {
		if replaced != nil {
			replaced.NoteRemoval()
		}
		noteLinksMoved(moved, sent)
		noteLinksMoved(replaced, sent)
	}
	// The kernel gives the new name, with the old one's lease, to the file that it took the old one for.
	// If another client has been at the directory, or the reply does not say, the server may have moved another file.
	if moved == nil || name == target || source.Usurped || !name.Parent.Dir.Trusts(source.Confirmed) {
		confirmed = 0
		defer target.expireInKernel()
	}
	if moved != nil {
		target.Parent.Dir.Bind(target.Text, inode.Binding{Node: &moved.Names, Confirmed: confirmed}, m.Settings().DirAttributes.Max)
	}
	if moved != nil && moved == replaced { // Renaming one name of a file onto another does nothing, so the source's absence is left to a lookup.
		name.Parent.Dir.Bind(name.Text, inode.Binding{Node: &moved.Names}, 0)
	}
	return nil
}
