package cache

import (
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// maxGrants bounds how many users' rights a node remembers.
const maxGrants = 8

// grant is what the server said one user may do. Mode bits cannot tell: there are ACLs and squashing.
type grant struct {
	who    *nfs.Identity
	access nfs.Access
}

// knownRights needs fs.mu.
func (fs *filesystem) knownRights(n *node, who *nfs.Identity, now moment) (nfs.Access, bool) {
	for _, g := range n.rights {
		if g.who.Equal(who) {
			return g.access, fs.fresh(n, now)
		}
	}
	return 0, false
}

// recordRights takes in a reply that brought both attributes and rights.
func (fs *filesystem) recordRights(n *node, who *nfs.Identity, access nfs.Access, attr *nfs.Attr, sent moment) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.merge(n, nfs.Update{After: attr}, sent, observed)
	n.rights = slices.DeleteFunc(n.rights, func(g grant) bool { return g.who.Equal(who) })
	if attr == nil || !sameState(attr, &n.attr) {
		return
	}
	if len(n.rights) == maxGrants {
		n.rights = slices.Delete(n.rights, 0, 1)
	}
	n.rights = append(n.rights, grant{who, access})
}

// askRights asks the server what who may do to n, and revalidates n on the way.
func (fs *filesystem) askRights(ctx context.Context, who *nfs.Identity, n *node) (nfs.Access, error) {
	sent := fs.now()
	access, update, err := fs.ops.Access(ctx, who, n.handle)
	if err != nil {
		return 0, fs.checkStale(n, err)
	}
	fs.recordRights(n, who, access, update.After, sent)
	if update.After == nil {
		err = fs.revalidate(ctx, who, n)
	}
	return access, err
}

func (fs *filesystem) rights(ctx context.Context, who *nfs.Identity, n *node) (nfs.Access, error) {
	var access nfs.Access
	var known bool
	locked(&fs.mu, func() { access, known = fs.knownRights(n, who, fs.now()) })
	if known {
		return access, nil
	}
	return fs.askRights(ctx, who, n)
}

// rightsAtOpen is rights with the revalidation that close-to-open consistency asks for.
func (fs *filesystem) rightsAtOpen(ctx context.Context, who *nfs.Identity, n *node) (nfs.Access, error) {
	var trusted bool
	locked(&fs.mu, func() { trusted = fs.settings.Load().NoCloseToOpen || fs.delegated(n) })
	if trusted {
		return fs.rights(ctx, who, n)
	}
	return fs.askRights(ctx, who, n)
}

// Access reports whether who may do what mask, of R_OK, W_OK and X_OK, asks.
func (fs *filesystem) Access(ctx context.Context, who *nfs.Identity, id vfs.NodeID, mask uint32) error {
	n, err := fs.node(id)
	if err != nil || mask == unix.F_OK {
		return err
	}
	access, err := fs.rights(ctx, who, n)
	if err != nil {
		return err
	}
	return access.Permit(n.kind, mask)
}

func (fs *filesystem) mayWrite(ctx context.Context, who *nfs.Identity, id vfs.NodeID) error {
	n, err := fs.node(id)
	if err != nil {
		return err
	}
	access, err := fs.rightsAtOpen(ctx, who, n)
	if err != nil {
		return err
	}
	return nfs.PermitFile(ctx, fs.ops, who, n.handle, access, unix.W_OK)
}
