package tree

import (
	"context"
	"errors"
	"hash/maphash"
	"math"
	"strings"
	"sync"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/convoy"
	"rdmafs/internal/sys/memory"
)

var errNoFirstCopy = errors.New("the copy of the file's first name has been removed or replaced")

// manyLinked is the number of remembered files from which they take most of the heap.
const manyLinked = 1 << 18

// hardLinks remembers the copies of files whose other names have yet to come.
type hardLinks struct {
	mu sync.Mutex
	// files has a map by inode number for each filesystem, whose key has none.
	files map[fileKey]map[uint64]*linked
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
	// stamp tells the version that was copied.
	stamp uint64
}

func stampOf(a *nfs.Attr) uint64 {
	return maphash.Comparable(receiptSeed, receipt{size: a.Size, mtime: a.Mtime})
}

// meet counts one of a file's names, and forgets the file with the last.
func (h *hardLinks) meet(site *Site, attr *nfs.Attr) (l *linked, first bool) {
	return h.meetOneOf(site, attr, attr.Links)
}

func (h *hardLinks) meetOneOf(site *Site, attr *nfs.Attr, names uint32) (l *linked, first bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	filesystem := fileKey{site: site, fsid: attr.FSID}
	if h.files == nil {
		h.files = map[fileKey]map[uint64]*linked{}
	}
	if h.files[filesystem] == nil {
		h.files[filesystem] = map[uint64]*linked{}
	}
	files := h.files[filesystem]
	if l = files[attr.FileID]; l == nil {
		l, first = (&linked{namesLeft: names}), true
		if files[attr.FileID] = l; len(files) == manyLinked {
			memory.CollectSooner()
		}
	}
	if l.namesLeft--; l.namesLeft == 0 {
		delete(files, attr.FileID)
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
	if !j.isVersion(ctx, n, copied.stamp) {
		_, err = j.copyLeaf(ctx, n, t)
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
	j.Receipts.add(n)
	return nil
}

// isVersion reports whether a name stands for what was copied, and asks again if its listing says no. An inode number
// alone proves nothing: it is used again after a removal, and each subvolume of an exported btrfs has the same ones.
func (j job) isVersion(ctx context.Context, n *engine.Node, stamp uint64) bool {
	if stampOf(&n.Attr) != stamp {
		if attr, err := j.from.Ops.GetAttr(ctx, nil, n.Handle); err == nil {
			n.Attr = attr
		}
	}
	return stampOf(&n.Attr) == stamp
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
		l.firstCopy = firstCopy{t.in, strings.Clone(t.Name.Name), copied.fileID, stampOf(&n.Attr)}
	}
	return firstCopy{}, err
}
