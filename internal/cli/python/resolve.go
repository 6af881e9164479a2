package python

import (
	"errors"
	"slices"
	"strings"
	"syscall"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// resolve gives a path the one spelling by which a plan can tell that two of its paths meet. Info is absent if the name is free.
func (r *running) resolve(at tree.Location, _ *operation) (out result, err error) {
	var entry nfs.Entry
	if out.Real, entry, err = r.realPath(at, engine.KeepLink); err != nil || entry.Handle == "" {
		return out, err
	}
	out.Info = r.describe(at, "", entry)
	if entry.Attr.Type == nfs.Symlink {
		out.Followed, _, _ = r.realPath(at, engine.FollowLink) // A link that leads nowhere can still be moved.
	}
	return out, nil
}

// realPath is realpath(3), from the server's top, for a path whose last names may be absent. It also returns what is there, if anything.
func (r *running) realPath(at tree.Location, last engine.LastLink) ([]byte, nfs.Entry, error) {
	ops, names, rest := r.sharing(at).Ops, slices.Clone(at.Top), namesOf(at.Path)
	entries := []nfs.Entry{{Handle: at.Handle, Attr: nfs.Attr{Type: nfs.Directory}}}
	spelled := func() []byte { return []byte("/" + strings.Join(append(names, rest...), "/")) }
	// No directory can be made where a link leads nowhere, so only the names after the last link to one may be absent.
	mayBeAbsent := len(rest)
	for links := 0; len(rest) > 0; {
		dir, name := entries[len(entries)-1], rest[0]
		switch {
		case dir.Attr.Type != nfs.Directory:
			return nil, nfs.Entry{}, syscall.ENOTDIR
		case name == ".." && len(entries) > 1:
			names, entries, rest = names[:len(names)-1], entries[:len(entries)-1], rest[1:]
			continue
		case name == ".." && at.Absolute:
			rest = rest[1:]
			continue
		case name == "..":
			return nil, nfs.Entry{}, syscall.EXDEV
		}
		entry, _, err := ops.Lookup(r.ctx, nil, nfs.Name{Dir: dir.Handle, Name: name})
		switch {
		case errors.Is(err, syscall.ENOENT) && (len(rest) <= mayBeAbsent || len(rest) == 1) && !slices.Contains(rest, ".."):
			return spelled(), nfs.Entry{}, nil
		case err != nil:
			return nil, nfs.Entry{}, err
		case entry.Attr.Type != nfs.Symlink || len(rest) == 1 && last == engine.KeepLink:
			names, entries, rest = append(names, name), append(entries, entry), rest[1:]
			continue
		}
		target, err := ops.ReadLink(r.ctx, nil, entry.Handle)
		switch links++; {
		case err != nil:
			return nil, nfs.Entry{}, err
		case links > engine.MaxLinks:
			return nil, nfs.Entry{}, syscall.ELOOP
		case strings.HasPrefix(target, "/") && !at.Absolute:
			return nil, nfs.Entry{}, syscall.EXDEV
		case strings.HasPrefix(target, "/"):
			names, entries = nil, entries[:1]
		}
		mayBeAbsent = min(mayBeAbsent, len(rest)-1)
		rest = append(namesOf(target), rest[1:]...)
	}
	return spelled(), entries[len(entries)-1], nil
}

func namesOf(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}
