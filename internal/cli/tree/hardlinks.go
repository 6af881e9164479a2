package tree

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/convoy"
)

var errNoFirstCopy = errors.New("the copy of the file's first name has been removed or replaced")

// hardLinks remembers the copies of files whose other names have yet to come.
type hardLinks struct {
	mu    sync.Mutex
	files map[fileKey]*linked
}

type fileKey struct {
	site   *Site
	fsid   nfs.FSID
	fileID uint64
}

// linked is small, since each file of a tree may have a name outside it, which never comes.
type linked struct {
	// namesLeft is guarded by hardLinks.mu, and the rest by mu, which is held while the first name is copied.
	namesLeft uint32
	mu        sync.Mutex
	firstCopy
}

// firstCopy is the copy that a file's other names are linked to. It has no directory until it exists.
type firstCopy struct {
	in     *directory
	name   string
	fileID uint64
	// size and mtime are those of the version that was copied.
	size  uint64
	mtime nfs.Time
}

// meet counts one of a file's names, and forgets the file with the last.
func (h *hardLinks) meet(site *Site, attr *nfs.Attr) (l *linked, first bool) {
	return h.meetOneOf(site, attr, attr.Links)
}

func (h *hardLinks) meetOneOf(site *Site, attr *nfs.Attr, names uint32) (l *linked, first bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := fileKey{site, attr.FSID, attr.FileID}
	if l = h.files[key]; l == nil {
		l, first = (&linked{namesLeft: names}), true
		if h.files == nil {
			h.files = map[fileKey]*linked{}
		}
		h.files[key] = l
	}
	if l.namesLeft--; l.namesLeft == 0 {
		delete(h.files, key)
	}
	return l, first
}

// mayHaveOtherNames reports whether a file's copy may have to be linked. As in coreutils, cp -aL links the copies of two symbolic links to one file.
func (j job) mayHaveOtherNames(n *engine.Node) bool {
	return j.Archive && j.FollowLinks || (j.Archive || j.mirror != nil) && n.Attr.Links > 1
}

func (j job) copyLinked(ctx context.Context, n *engine.Node, t target) error {
	names := n.Attr.Links
	if j.FollowLinks {
		names = math.MaxUint32
	}
	l, first := j.links.meetOneOf(j.from.Site, &n.Attr, names)
	if !first { // It will wait for the first, which may be in the same convoy.
		convoy.Leave(ctx)
	}
	copied, err := j.copyFirstName(ctx, l, n, t)
	if copied.in == nil {
		return err
	}
	if t.listed != nil && t.listed.fileID == copied.fileID && t.in.Attr.FSID == copied.in.Attr.FSID {
		return nil
	}
	if err := j.examine(ctx, n, &t); err != nil {
		return err
	}
	if t.exists() && (j.NoClobber || j.Update && t.old.Attr.Mtime.Time().After(n.Attr.Mtime.Time())) {
		return nil
	}
	switch made, err := j.link(ctx, n, copied, t); {
	case errors.Is(err, errTaken):
		return nil
	case errors.Is(err, errNoFirstCopy):
		_, err = j.copyLeaf(ctx, n, t)
		return err
	case err != nil:
		return err
	case made:
		j.did(Linked, n)
	}
	n.Attr.Size, n.Attr.Mtime = copied.size, copied.mtime
	j.Receipts.add(n)
	return nil
}

// link gives the first copy the target's name, unless it has that already.
func (j job) link(ctx context.Context, n *engine.Node, copied firstCopy, t target) (made bool, _ error) {
	if j.DryRun {
		if t.clear != nil {
			return true, t.clear(ctx)
		}
		return !t.exists() || t.old.Attr.FileID != copied.fileID, nil
	}
	file, _, err := j.to.Ops.Lookup(ctx, nil, nfs.Name{Dir: copied.in.Handle, Name: copied.name})
	switch {
	case nfs.IsGone(err), err == nil && (file.Attr.FileID != copied.fileID || file.Attr.Type != n.Attr.Type):
		return false, errNoFirstCopy
	case err != nil, t.exists() && t.old.Attr.IsSameFile(&file.Attr):
		return false, err
	}
	t.in.beginChange()
	if !t.exists() { // A link is whole at once, so it needs a part's name only to replace something.
		if _, err := j.to.Ops.Link(ctx, nil, file.Handle, t.Name); !errors.Is(err, syscall.EEXIST) {
			return true, err
		}
	}
	_, err = j.replace(ctx, t, func(p *part) (nfs.Entry, error) {
		_, err := j.to.Ops.Link(ctx, nil, file.Handle, p.Name)
		return file, err
	})
	return true, err
}

// copyFirstName returns the copy that an earlier name has got. If there is none, it copies this name, and returns none.
func (j job) copyFirstName(ctx context.Context, l *linked, n *engine.Node, t target) (firstCopy, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.in != nil {
		return l.firstCopy, nil
	}
	listed := n.Attr
	copied, err := j.copyLeaf(ctx, n, t)
	if copied.exists && n.Attr.IsSameFile(&listed) {
		l.firstCopy = firstCopy{t.in, strings.Clone(t.Name.Name), copied.fileID, n.Attr.Size, n.Attr.Mtime}
	}
	return firstCopy{}, err
}
