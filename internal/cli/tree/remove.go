package tree

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// maxPasses bounds the listings of a directory that is not empty after one. A server may skip entries while others go.
const maxPasses = 4

var (
	errTop  = errors.New("it is the top of an export or a filesystem: name what is in it")
	errDots = errors.New(`"." and ".." are not removed: name the directory itself`)
)

// Remover is rm.
type Remover struct {
	Recursive, Force bool
	Complain         Complain
	// Only, if not nil, keeps everything for which it has no receipt.
	Only *Receipts
	// Journal may be nil.
	Journal *Journal

	// spares, if not nil, says what is to stay without a complaint. unlocks has read-only directories emptied too.
	spares  func(*engine.Node) bool
	unlocks bool
}

// Remove follows no symbolic link at the end of a path or below it, and enters no other filesystem.
func (r Remover) Remove(ctx context.Context, locations []Location) {
	pool := engine.NewPool()
	var group sync.WaitGroup
	for _, at := range locations {
		p, err := r.find(ctx, at)
		switch {
		case r.Force && (nfs.IsGone(err) || errors.Is(err, syscall.ENOTDIR)):
			continue
		case err != nil:
			r.Complain("remove", at.Name, err)
			continue
		}
		n := &engine.Node{Item: engine.Item{Name: at.Name, Entry: p.Entry}}
		if n.Attr.Type == nfs.Directory { // At once, since a later operand may lie within it.
			r.remove(ctx, pool, at.Site, n, p.Name)
		} else {
			pool.Go(&group, n.Attr.Type, func() { r.remove(ctx, pool, at.Site, n, p.Name) })
		}
	}
	group.Wait()
}

func (r Remover) find(ctx context.Context, at Location) (*engine.Place, error) {
	p, err := at.Find(ctx, at.Path, engine.KeepLink)
	switch {
	case err != nil:
	case at.ReadOnly:
		err = syscall.EROFS
	case p.Attr.Type != nfs.Directory:
	case !r.Recursive:
		err = syscall.EISDIR
	case len(p.Above) == 0:
		err = errTop
	case p.Name.Dir == "":
		err = errDots
	default:
		var parent nfs.Attr
		if parent, err = at.Ops.GetAttr(ctx, nil, p.Name.Dir); err == nil && at.isOtherFilesystem(&parent, p.Entry) {
			err = errTop
		}
	}
	return p, err
}

// errKept says that something in a directory stays, and has been complained of if it should be.
var errKept = errors.New("something in it is kept")

// remove reports whether the name has gone. What keeps it is complained of once, at the deepest place.
func (r Remover) remove(ctx context.Context, pool *engine.Pool, site *Site, n *engine.Node, name nfs.Name) (gone bool) {
	err := ctx.Err() // A call on local files would not notice.
	switch {
	case err != nil:
	case n.Attr.Type != nfs.Directory:
		err = r.removeLeaf(ctx, site, n, name)
	case n.Parent != nil && site.isOtherFilesystem(&n.Parent.Attr, n.Entry):
		err = errTop
	case r.Only != nil && !r.Only.has(n):
		err = errNotCopied
	default:
		err = r.removeDirectory(ctx, pool, site, n, name)
	}
	switch {
	case err == nil:
		r.Journal.record(Removed, func() []string { return []string{n.Path()} })
	case errors.Is(err, errKept):
		return false
	case !nfs.IsGone(err) || n.Parent == nil && !r.Force: // A stale directory has been removed, with all that it held.
		r.Complain("remove", n.Path(), err)
		return false
	}
	return true
}

func (r Remover) removeLeaf(ctx context.Context, site *Site, n *engine.Node, name nfs.Name) (err error) {
	if r.Only != nil {
		err = r.checkReceipt(ctx, site, n, name)
	}
	if err == nil && !r.Journal.isDryRun() {
		_, err = site.Ops.Remove(ctx, nil, name, false)
	}
	return err
}

// checkReceipt looks at a file again, since its listing may be seconds old by now.
func (r Remover) checkReceipt(ctx context.Context, site *Site, n *engine.Node, name nfs.Name) (err error) {
	if !site.Remote && n.Attr.Type == nfs.Regular { // On a mount, only an open is sure to show what another client has written.
		if opened, err := site.Ops.Open(ctx, nil, n.Handle, nfs.OpenRead); err == nil {
			_ = opened.File.Close(ctx)
		}
	}
	if n.Entry, _, err = site.Ops.Lookup(ctx, nil, name); err == nil && !r.Only.has(n) {
		return errNotCopied
	}
	return err
}

func (r Remover) removeDirectory(ctx context.Context, pool *engine.Pool, site *Site, n *engine.Node, name nfs.Name) (err error) {
	if r.unlocks && !r.Journal.isDryRun() && site.unlock(ctx, n.Entry) {
		defer func() {
			if err != nil {
				ctx, cancel := tidying(ctx)
				defer cancel()
				_, _ = site.Ops.SetAttr(ctx, nil, n.Handle, nfs.SetAttr{Mode: &n.Attr.Mode}) // The first failure is the one to report.
			}
		}()
	}
	joins := func(child *engine.Node) bool { return site.Ops.Limits().Batches && child.Attr.Type != nfs.Directory }
	for range maxPasses {
		var kept atomic.Bool
		listErr := pool.EachInConvoys(ctx, site.Ops, n, joins, func(ctx context.Context, child *engine.Node) {
			if r.spares != nil && r.spares(child) || !r.remove(ctx, pool, site, child, nfs.Name{Dir: n.Handle, Name: child.Name, Was: child.Handle}) {
				kept.Store(true)
			}
		})
		switch {
		case kept.Load():
			return errKept
		case r.Journal.isDryRun():
			return listErr
		}
		if _, err = site.Ops.Remove(ctx, nil, name, true); err != nil && listErr != nil && !nfs.IsGone(listErr) {
			err = listErr
		}
		if !errors.Is(err, syscall.ENOTEMPTY) {
			break
		}
	}
	return err
}
