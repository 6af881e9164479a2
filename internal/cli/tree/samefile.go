package tree

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// These checks keep a copy from destroying its own source.

var (
	errSameFile   = refusal("the source and the destination are the same file")
	errIntoItself = refusal("a directory cannot be copied into itself")
)

// refusal is an EINVAL that has its own words.
type refusal string

func (r refusal) Error() string { return string(r) }

func (refusal) Unwrap() error { return syscall.EINVAL }

// IsSame sees through two ways to one object, such as a mount and its server. It makes calls only if the inode numbers alone agree:
// a mount may have shown old attributes, and the object may have changed between the two looks.
func (s *Site) IsSame(ctx context.Context, a nfs.Entry, other *Site, b nfs.Entry) bool {
	switch {
	case a.Attr.FileID != b.Attr.FileID || a.Attr.Type != b.Attr.Type:
		return false
	case s == other && a.Attr.IsSameFile(&b.Attr) || a.Attr.LooksLike(&b.Attr):
		return true
	}
	before, err := s.currentAttr(ctx, a)
	theirs, otherErr := other.currentAttr(ctx, b)
	if err != nil || otherErr != nil {
		return false
	}
	// If it is being written, no two looks agree. Then the other's change lies between those before and after it.
	after, err := s.currentAttr(ctx, a)
	changed := theirs.Ctime.Time()
	return before.LooksLike(&theirs) || err == nil && !before.LooksLike(&after) && !changed.Before(before.Ctime.Time()) && !changed.After(after.Ctime.Time())
}

func (s *Site) currentAttr(ctx context.Context, object nfs.Entry) (nfs.Attr, error) {
	if here, isLocal := s.Ops.(interface{ Refresh(nfs.Entry) }); isLocal {
		here.Refresh(object)
	}
	return s.Ops.GetAttr(ctx, nil, object.Handle)
}

// isSameName reports whether two ways lead to one name. A mount may not yet know which object that stands for.
func (j job) isSameName(ctx context.Context, from, to nfs.Name) bool {
	if from.Name != to.Name {
		return false
	}
	a, b := j.from.entriesOf(ctx, from.Dir), j.to.entriesOf(ctx, to.Dir)
	return len(a) > 0 && len(b) > 0 && j.from.IsSame(ctx, a[0], j.to.Site, b[0])
}

// isOntoItself reports whether a source and its existing target are one file, or one of them is a link to the other.
func (j job) isOntoItself(ctx context.Context, n *engine.Node, old nfs.Entry) bool {
	switch fromLink, toLink := n.Attr.Type == nfs.Symlink, old.Attr.Type == nfs.Symlink; {
	case j.mirror != nil && fromLink == toLink && n.Attr.Type != nfs.Directory: // sync finds that it is up to date.
		return false
	case fromLink == toLink || n.Attr.Type == nfs.Directory:
		return j.from.IsSame(ctx, n.Entry, j.to.Site, old)
	case fromLink:
		return j.from.leadsTo(ctx, j.from.Path+belowOperand(n), j.to.Site, old)
	case j.takesNames(): // The link is replaced, and its file is left alone.
		return false
	default:
		return j.to.leadsTo(ctx, j.to.Path+belowOperand(n), j.from.Site, n.Entry)
	}
}

// belowOperand returns the rest of a node's path, with a leading slash unless it is empty.
func belowOperand(n *engine.Node) string {
	var names []string
	for ; n.Parent != nil; n = n.Parent {
		names = append(names, "/"+n.Name)
	}
	slices.Reverse(names)
	return strings.Join(names, "")
}

// leadsTo reports whether a link leads to a file. One that leaves its export is followed as this machine would, and as the server would.
func (s *Site) leadsTo(ctx context.Context, link string, site *Site, file nfs.Entry) bool {
	for range engine.MaxLinks {
		p, err := s.Find(ctx, link, engine.FollowLink)
		escape, escapes := errors.AsType[*engine.Escape](err)
		if !escapes {
			return err == nil && s.IsSame(ctx, p.Entry, site, file)
		}
		onServer := escape.Rest
		if !path.IsAbs(onServer) {
			onServer = "/" + strings.Join(s.Top, "/") + "/" + onServer
		} else if s.here != nil && s.here.leadsTo(ctx, onServer, site, file) {
			return true
		}
		rest := names(path.Clean(onServer))
		if !within(rest, s.Top) {
			break
		}
		link = strings.Join(rest[len(s.Top):], "/")
	}
	return false
}

// entriesOf leaves out the directories that cannot be asked about.
func (s *Site) entriesOf(ctx context.Context, dirs ...nfs.Handle) (found []nfs.Entry) {
	for _, dir := range dirs {
		if attr, err := s.Ops.GetAttr(ctx, nil, dir); err == nil {
			found = append(found, nfs.Entry{Handle: dir, Attr: attr})
		}
	}
	return found
}

// checkNesting refuses a directory that holds its own target, and notes one that lies within it.
// A pattern may leave that target out, so with any the walk is left to meet it.
func (j *job) checkNesting(ctx context.Context, source, target *engine.Place) error {
	if j.Exclude.IsEmpty() && slices.ContainsFunc(j.to.entriesOf(ctx, target.Above...), func(above nfs.Entry) bool { return j.from.IsSame(ctx, source.Entry, j.to.Site, above) }) {
		return errIntoItself
	}
	if target.Exists() {
		above := j.from.entriesOf(ctx, source.Above...)
		if slices.ContainsFunc(above, func(dir nfs.Entry) bool { return dir.Attr.FileID == target.Attr.FileID }) {
			j.aboveSource = above
		}
		if j.mirror.deletes() && slices.ContainsFunc(above, func(dir nfs.Entry) bool { return j.from.IsSame(ctx, dir, j.to.Site, target.Entry) }) {
			return errSourceWithin
		}
	}
	return nil
}

// overwritesSource reports whether the copy of a directory goes to one of that directory's own ancestors, as pkg/pkg does in `cp -r pkg/. .`.
// Inode numbers are enough to go by, since a wrong yes only changes the order of the copies.
func (j job) overwritesSource(ctx context.Context, n *engine.Node, name nfs.Name) bool {
	if j.aboveSource == nil || n.Attr.Type != nfs.Directory {
		return false
	}
	target, _, err := j.to.Ops.Lookup(ctx, nil, name)
	if err != nil {
		return false
	}
	for above := n.Parent; above != nil; above = above.Parent {
		if above.Attr.FileID == target.Attr.FileID {
			return true
		}
	}
	return slices.ContainsFunc(j.aboveSource, func(dir nfs.Entry) bool { return dir.Attr.FileID == target.Attr.FileID })
}
