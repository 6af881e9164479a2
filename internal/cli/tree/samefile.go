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

// isSame sees through two ways to one file, such as a mount and its server.
func isSame(siteA *Site, a *nfs.Attr, siteB *Site, b *nfs.Attr) bool {
	return siteA == siteB && a.IsSameFile(b) || a.LooksLike(b)
}

// isSameNow is isSame for directories that may have changed since they were seen. It makes calls only if their inode numbers agree.
func (s *Site) isSameNow(ctx context.Context, a nfs.Entry, other *Site, b nfs.Entry) bool {
	if a.Attr.FileID != b.Attr.FileID {
		return false
	}
	now, otherNow := s.attrsOf(ctx, []nfs.Handle{a.Handle}), other.attrsOf(ctx, []nfs.Handle{b.Handle})
	return len(now) > 0 && len(otherNow) > 0 && isSame(s, &now[0], other, &otherNow[0])
}

// isOntoItself reports whether a source and its existing target are one file, or one of them is a link to the other.
func (j job) isOntoItself(ctx context.Context, n *engine.Node, old *nfs.Attr) bool {
	switch fromLink, toLink := n.Attr.Type == nfs.Symlink, old.Type == nfs.Symlink; {
	case j.mirror != nil && fromLink == toLink && n.Attr.Type != nfs.Directory: // sync finds that it is up to date.
		return false
	case fromLink == toLink || n.Attr.Type == nfs.Directory:
		return isSame(j.from.Site, &n.Attr, j.to.Site, old)
	case fromLink:
		return j.from.leadsTo(ctx, j.from.Path+belowOperand(n), j.to.Site, old)
	case j.takesNames(): // The link is replaced, and its file is left alone.
		return false
	default:
		return j.to.leadsTo(ctx, j.to.Path+belowOperand(n), j.from.Site, &n.Attr)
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
func (s *Site) leadsTo(ctx context.Context, link string, site *Site, file *nfs.Attr) bool {
	for range engine.MaxLinks {
		p, err := s.Find(ctx, link, engine.FollowLink)
		escape, escapes := errors.AsType[*engine.Escape](err)
		if !escapes {
			return err == nil && isSame(s, &p.Attr, site, file)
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

// attrsOf leaves out the directories that cannot be asked about.
func (s *Site) attrsOf(ctx context.Context, dirs []nfs.Handle) (found []nfs.Attr) {
	for _, dir := range dirs {
		if attr, err := s.Ops.GetAttr(ctx, nil, dir); err == nil {
			found = append(found, attr)
		}
	}
	return found
}

// checkNesting refuses a directory that holds its own target, and notes one that lies within it.
// A pattern may leave that target out, so with any the walk is left to meet it.
func (j *job) checkNesting(ctx context.Context, source, target *engine.Place) error {
	if j.Exclude.IsEmpty() && slices.ContainsFunc(j.to.attrsOf(ctx, target.Above), func(above nfs.Attr) bool { return isSame(j.from.Site, &source.Attr, j.to.Site, &above) }) {
		return errIntoItself
	}
	if target.Exists() {
		above := j.from.attrsOf(ctx, source.Above)
		if slices.ContainsFunc(above, func(dir nfs.Attr) bool { return dir.FileID == target.Attr.FileID }) {
			j.aboveSource = above
		}
		if j.mirror.deletes() && slices.ContainsFunc(above, func(dir nfs.Attr) bool { return isSame(j.from.Site, &dir, j.to.Site, &target.Attr) }) {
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
	return slices.ContainsFunc(j.aboveSource, func(dir nfs.Attr) bool { return dir.FileID == target.Attr.FileID })
}
