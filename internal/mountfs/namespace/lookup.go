// Package namespace looks names up, lists directories and changes names, and keeps what package names knows in step with that.
// It knows nothing of open files.
package namespace

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/mountfs/attr"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/mountfs/names"
	"rdmafs/internal/mountfs/rights"
	"rdmafs/internal/nfs"
	"rdmafs/internal/options"
	"rdmafs/internal/vfs"
)

// maxConfirmedNames bounds the lookups that one open makes to find out whether its file has been renamed.
const maxConfirmedNames = 8

// Name is a name in a directory.
type Name struct {
	Parent *inode.Inode
	Text   string
}

func nameOf(l inode.Link) Name { return Name{inode.ParentOf(l), l.Name} }

// Resolve checks a name and finds its directory.
func Resolve(m *inode.Mount, name vfs.Name) (Name, error) {
	dir, err := m.Get(name.Dir)
	switch {
	case err != nil:
		return Name{}, err
	case dir.Dir == nil:
		return Name{}, syscall.ENOTDIR
	case len(name.Name) > m.Limits.MaxName:
		return Name{}, syscall.ENAMETOOLONG
	case !nfs.ValidName(name.Name):
		return Name{}, syscall.EINVAL
	}
	return Name{dir, name.Name}, nil
}

// OnServer returns the name as calls take it.
func (name Name) OnServer() nfs.Name { return nfs.Name{Dir: name.Parent.Handle, Name: name.Text} }

func (name Name) expireInKernel() {
	name.Parent.Mount.Kernel.ExpireName(vfs.Name{Dir: name.Parent.ID, Name: name.Text})
}

// Known returns what the name was last seen to stand for, or nil.
func (name Name) Known() *inode.Inode {
	if found := name.Parent.Dir.Find(name.Text).Node; found != nil {
		return found.Object
	}
	return nil
}

// Occupant is Known for a name that is about to be moved, removed or replaced. An ESTALE unbinds every name of a file, the right
// ones too, and the kernel may use one before it has been told. The file may be open here, so the server is asked then.
func (name Name) Occupant(ctx context.Context, who *nfs.Identity) (*inode.Inode, error) {
	if k := name.Parent.Dir.Find(name.Text); k.Node != nil {
		return k.Node.Object, nil
	} else if k.WasAbsent {
		return nil, nil
	}
	entry, err := name.lookUpOnServer(ctx, who)
	if nfs.IsGone(err) { // The change itself will report that.
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer name.Parent.Mount.Forget(entry.Node, 1)
	return name.Parent.Mount.Get(entry.Node)
}

// leaseIn returns how long the kernel may use a name that has just been confirmed.
func leaseIn(dir *inode.Inode) time.Duration {
	// The kernel would walk its own names for any user, without asking whether the directory may be searched.
	if settings := dir.Mount.Settings(); settings.Lookups == options.LookupNone || settings.Shared {
		return 0
	}
	return dir.Trust().For
}

// Lookup is that of vfs.FS.
func (name Name) Lookup(ctx context.Context, who *nfs.Identity, createsNothing func() bool) (vfs.Entry, error) {
	m := name.Parent.Mount
	entry, known, err := name.lookUpHere(createsNothing)
	if !known && m.Settings().Immutable {
		entry, known, err = name.lookUpInListing(ctx, who)
	}
	if !known {
		m.Counters.NameMisses.Inc()
		return name.lookUpOnServer(ctx, who)
	}
	m.Counters.NameHits.Inc()
	if m.Settings().Shared {
		access, refusal := rights.Of(ctx, name.Parent, who)
		if refusal == nil {
			refusal = access.Permit(nfs.Directory, unix.X_OK)
		}
		if refusal != nil {
			m.Forget(entry.Node, 1)
			return vfs.Entry{}, refusal
		}
	}
	return entry, err
}

func (name Name) lookUpHere(createsNothing func() bool) (_ vfs.Entry, known bool, _ error) {
	dir, m := name.Parent, name.Parent.Mount
	settings, k := m.Settings(), dir.Dir.Find(name.Text)
	if settings.Lookups == options.LookupNone || !k.IsTrusted {
		return vfs.Entry{}, false, nil
	}
	dirFresh := dir.Trust().For > 0
	if k.Node == nil {
		return vfs.Entry{}, dirFresh && settings.Lookups == options.LookupAll, syscall.ENOENT
	}
	n := k.Node.Object
	var promised, fresh bool
	n.With(func(s *attr.State) {
		trust := n.TrustIn(s)
		promised, fresh = trust.Delegated && !s.NamesInDoubt(), trust.IsFresh()
	})
	// A name that was just listed, or leads to other known names, is likely to be right. A kernel
	// that asks although its lease still runs has a reason, such as a stale handle.
	likely := dirFresh && fresh && k.LeasedUntil <= m.Clock.Now() && (k.Listed || n.Dir != nil && n.Dir.Size() > 0)
	if usable := promised || fresh && settings.Immutable || likely && createsNothing != nil && createsNothing(); !usable || !n.TryReference() {
		return vfs.Entry{}, false, nil
	}
	lease, known := dir.Dir.Rebind(name.Text, inode.Binding{Node: k.Node, Confirmed: k.Confirmed}, leaseIn(dir))
	if !known {
		n.Release(1)
		return vfs.Entry{}, false, nil
	}
	return n.Entry(lease), true, nil
}

// mergeRead merges what a lookup or a listing said about the directory. It returns
// the moment at which what that said about the names is confirmed, or 0 if it is not.
func mergeRead(dir *inode.Inode, update nfs.Update, sent moment.Moment) (confirmed moment.Moment) {
	if update.After == nil {
		return sent
	}
	dir.Merge(attr.Reply{Update: update, Sent: sent}, func(s *attr.State) {
		if attr.IsSameState(update.After, &s.Attr) {
			confirmed = dir.Mount.Clock.Stamp()
		}
	})
	return confirmed
}

func (name Name) lookUpOnServer(ctx context.Context, who *nfs.Identity) (vfs.Entry, error) {
	dir, m := name.Parent, name.Parent.Mount
	sent := m.Calling(ctx)
	found, update, err := m.Ops.Lookup(ctx, who, name.OnServer())
	defer name.expireIfReplaced(dir.Dir.Find(name.Text))
	switch {
	case errors.Is(err, syscall.ENOENT):
		dir.Dir.MarkAbsent(name.Text, sent, mergeRead(dir, update, sent))
		return vfs.Entry{}, err
	case errors.Is(err, syscall.ESTALE):
		return vfs.Entry{}, name.explainStale(ctx, who, err)
	case err != nil:
		return vfs.Entry{}, err
	}
	confirmed := mergeRead(dir, update, sent)
	n := m.Intern(found, sent)
	lease := dir.Dir.BindFound(name.Text, inode.Binding{Node: &n.Names, Confirmed: confirmed}, sent, leaseIn(dir))
	if n.Names.HasOnly(inode.Link{Dir: &dir.Dir.Directory, Name: name.Text}) {
		n.With(func(s *attr.State) { s.ConfirmNames(&found.Attr) })
	}
	return n.Entry(lease), nil
}

// expireIfReplaced follows a lookup. The kernel takes in a listing's entry only after a lookup of that name
// which is under way, so it would keep the entry even though the lookup has found it wrong.
func (name Name) expireIfReplaced(was names.Knowledge[*inode.Inode]) {
	if was.LeasedUntil > name.Parent.Mount.Clock.Now() && name.Parent.Dir.Find(name.Text).Node != was.Node {
		name.expireInKernel()
	}
}

// explainStale answers a lookup in a directory that is gone. The kernel tries a path again after ESTALE, but not when it
// looks for a name in order to make it. So a name that its path does not lead to either is called absent. The attempt
// to make it then meets the stale handle, and that the kernel does try again.
func (name Name) explainStale(ctx context.Context, who *nfs.Identity, stale error) error {
	chain, ops := name.Parent.Names.Ancestry(), name.Parent.Mount.Ops
	_ = name.Parent.CheckStale(stale)
	if len(chain) == 0 || inode.ParentOf(chain[len(chain)-1]).ID != vfs.Root {
		return stale
	}
	at := ops.Root()
	for _, l := range slices.Backward(append([]inode.Link{{Name: name.Text}}, chain...)) {
		var err error
		if at, _, err = ops.Lookup(ctx, who, nfs.Name{Dir: at.Handle, Name: l.Name}); errors.Is(err, syscall.ENOENT) {
			return err
		} else if err != nil {
			break
		}
	}
	return stale
}

// Confirm fails with ESTALE if another client has given one of an object's names to something
// else, as an editor or a log rotation does. The kernel then looks the path up again. The open began at the given moment.
func Confirm(ctx context.Context, n *inode.Inode, who *nfs.Identity, began moment.Moment, hasSillyName bool) error {
	if n.Names.LastLoss().At > began { // Another request has found that out meanwhile.
		return syscall.ESTALE
	}
	var then nfs.Attr
	var inDoubt bool
	n.With(func(s *attr.State) { then, inDoubt = s.Attr, s.NamesInDoubt() })
	// A server may answer for a removed file until the first READ: Linux's with a link count of 0, and
	// Ganesha with the count that it has cached. A count of 0 is no proof, though: a server may give that for any file.
	unlinked := n.Kind == nfs.Regular && (then.Links == 0 || n.RemovedHere.Load() && !hasSillyName)
	if !unlinked && !inDoubt {
		return nil
	}
	links := n.Names.All()
	if unlinked && len(links) == 0 {
		return n.CheckStale(syscall.ESTALE)
	}
	if len(links) > maxConfirmedNames { // Only the kernel knows which of many was used.
		n.With(func(s *attr.State) { s.ConfirmNames(&then) })
		return n.CheckStale(syscall.ESTALE)
	}
	for _, l := range links {
		entry, err := nameOf(l).lookUpOnServer(ctx, who)
		n.Mount.Forget(entry.Node, 1)
		switch {
		case err == nil && entry.Node == n.ID, errors.Is(err, syscall.EACCES):
		case err == nil, nfs.IsGone(err):
			nameOf(l).expireInKernel()
			return n.CheckStale(syscall.ESTALE)
		default:
			return err
		}
	}
	n.With(func(s *attr.State) { s.ConfirmNames(&then) })
	if unlinked {
		n.RemovedHere.Store(false)
	}
	return nil
}

// MayBeReachedByLostName reports whether an open may have come by a name that was found wrong, and that Confirm therefore
// does not know. The kernel drops such a name a moment later, or once its directory is no longer locked.
func MayBeReachedByLostName(n *inode.Inode) bool {
	m, loss := n.Mount, n.Names.LastLoss()
	if len(loss.Behind) == 0 {
		return false
	}
	return !m.Settings().NoCloseToOpen && m.Clock.Now() < loss.At.Add(time.Second) ||
		slices.ContainsFunc(loss.Behind, func(dir *names.Directory[*inode.Inode]) bool { return m.Kernel.IsExpiring(dir.Node.Object.ID) })
}

// Distrust has the next use of each of a file's names ask the server, if they are in doubt or the file is gone.
// It returns when the kernel knows, so the request must hold no directory's lock.
func Distrust(ctx context.Context, n *inode.Inode, links []inode.Link, gone bool) {
	inDoubt := gone
	n.With(func(s *attr.State) { inDoubt = inDoubt || s.NamesInDoubt() })
	if !inDoubt {
		return
	}
	for _, l := range links {
		l.Dir.Rebind(l.Name, inode.Binding{Node: &n.Names}, 0)
		nameOf(l).expireInKernel()
		n.Mount.Kernel.AwaitNames(ctx, inode.ParentOf(l).ID)
	}
}
