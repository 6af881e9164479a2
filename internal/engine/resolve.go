// Package engine works on an export by handle, with no cache and many calls in flight.
// The Go API, the copy commands and Python's helper are all built on it.
package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	"rdmafs/internal/nfs"
)

const (
	// MaxLinks is how many symbolic links Linux follows in one path.
	MaxLinks = 40
	// MaxTries bounds how often a name is resolved, when another client keeps replacing what it stands for.
	MaxTries = 4
)

// Escape is the error of a path that leads out of its root. It wraps EXDEV.
type Escape struct {
	// Rest is what was left of the path: an absolute one, or one that starts at the root with "..".
	Rest string
}

func (*Escape) Error() string {
	return "the path leads out of the export, or of the directory that it is taken from: " + syscall.EXDEV.Error()
}

func (*Escape) Unwrap() error { return syscall.EXDEV }

// LastLink says what to do about a symbolic link at the end of a path.
type LastLink bool

// The choices.
const (
	FollowLink LastLink = true
	KeepLink   LastLink = false
)

// Root is a directory that paths start from, and cannot leave.
type Root struct {
	Ops    nfs.Ops
	Handle nfs.Handle
	// Absolute says that it is "/" itself, so that absolute links and ".." lead back to it.
	Absolute bool
}

// Place is where a path leads.
type Place struct {
	// Name has no Dir if the path ends in "." or "..", or is the top.
	Name nfs.Name
	// Entry has no Handle if the name is free.
	nfs.Entry
	// Above leads from the root to the directory that holds it.
	Above []nfs.Handle
	// Slashed says that the path ends in a slash, so that it can only be a directory's.
	Slashed bool
}

// Exists reports whether the name is taken.
func (p *Place) Exists() bool { return p.Handle != "" }

// CheckWritable returns the error of opening the place with O_CREAT, if its kind or its spelling rules that out.
func (p *Place) CheckWritable() error {
	switch {
	case p.Exists():
		return CheckRegular(p.Attr.Type)
	case p.Slashed:
		return syscall.EISDIR
	}
	return nil
}

// At resolves a path for work, and starts again if either meets a stale handle.
func (r Root) At(ctx context.Context, path string, last LastLink, work func(*Place) error) (err error) {
	for range MaxTries {
		var p *Place
		if p, err = r.resolve(ctx, path, last); err == nil {
			err = work(p)
		}
		if !errors.Is(err, syscall.ESTALE) {
			break
		}
	}
	return err
}

// AtExisting is At for work that needs the path to stand for something.
func (r Root) AtExisting(ctx context.Context, path string, last LastLink, work func(*Place) error) error {
	return r.At(ctx, path, last, func(p *Place) error {
		if !p.Exists() {
			return syscall.ENOENT
		}
		return work(p)
	})
}

// Resolve returns where a path leads.
func (r Root) Resolve(ctx context.Context, path string, last LastLink) (place *Place, err error) {
	err = r.At(ctx, path, last, func(p *Place) error {
		place = p
		return nil
	})
	return place, err
}

// Find is Resolve for a path that must stand for something.
func (r Root) Find(ctx context.Context, path string, last LastLink) (*Place, error) {
	p, err := r.Resolve(ctx, path, last)
	if err == nil && !p.Exists() {
		return nil, syscall.ENOENT
	}
	return p, err
}

func (r Root) resolve(ctx context.Context, path string, last LastLink) (*Place, error) {
	w := &resolution{root: r, last: last, dirs: []nfs.Handle{r.Handle}}
	if err := w.prepend(path); err != nil {
		return nil, err
	}
	for len(w.rest) > 0 {
		if p, err := w.step(ctx); p != nil || err != nil {
			return p, err
		}
	}
	above, dir := w.dirs[:len(w.dirs)-1], w.dirs[len(w.dirs)-1]
	attr, err := r.Ops.GetAttr(ctx, nil, dir)
	return &Place{Entry: nfs.Entry{Handle: dir, Attr: attr}, Above: above}, err
}

// resolution is a path that is being resolved.
type resolution struct {
	root Root
	last LastLink
	// dirs lead from the top to the current directory.
	dirs    []nfs.Handle
	rest    []string
	slashed bool
	links   int
}

func (w *resolution) prepend(path string) error {
	names, longest := strings.FieldsFunc(path, func(r rune) bool { return r == '/' }), w.root.Ops.Limits().MaxName
	switch {
	case path == "":
		return syscall.ENOENT
	case strings.ContainsRune(path, 0):
		return syscall.EINVAL
	case slices.ContainsFunc(names, func(name string) bool { return len(name) > longest }):
		return syscall.ENAMETOOLONG
	}
	w.slashed = w.slashed || len(w.rest) == 0 && strings.HasSuffix(path, "/")
	w.rest = append(names, w.rest...)
	return nil
}

// step takes one name, and returns a place if that was the last.
func (w *resolution) step(ctx context.Context) (*Place, error) {
	name := nfs.Name{Dir: w.dirs[len(w.dirs)-1], Name: w.rest[0]}
	w.rest = w.rest[1:]
	switch {
	case name.Name == ".":
		return nil, nil
	case name.Name == ".." && len(w.dirs) == 1 && !w.root.Absolute:
		return nil, w.escape("..")
	case name.Name == "..":
		w.dirs = w.dirs[:max(1, len(w.dirs)-1)]
		return nil, nil
	}
	final := len(w.rest) == 0
	entry, _, err := w.root.Ops.Lookup(ctx, nil, name)
	switch {
	case final && errors.Is(err, syscall.ENOENT):
		return &Place{Name: name, Above: w.dirs, Slashed: w.slashed}, nil
	case err != nil:
		return nil, err
	case entry.Attr.Type == nfs.Symlink && (!final || w.last == FollowLink):
		return nil, w.follow(ctx, entry.Handle)
	case entry.Attr.Type != nfs.Directory && (!final || w.slashed):
		return nil, syscall.ENOTDIR
	case final:
		if err := entry.Confirm(ctx, w.root.Ops); err != nil {
			return nil, err
		}
		name.Was = entry.Handle
		return &Place{Name: name, Entry: entry, Above: w.dirs, Slashed: w.slashed}, nil
	}
	w.dirs = append(w.dirs, entry.Handle)
	return nil, nil
}

func (w *resolution) escape(by string) error {
	return &Escape{Rest: strings.Join(append([]string{by}, w.rest...), "/")}
}

func (w *resolution) follow(ctx context.Context, link nfs.Handle) error {
	if w.links++; w.links > MaxLinks {
		return syscall.ELOOP
	}
	target, err := w.root.Ops.ReadLink(ctx, nil, link)
	if err != nil {
		return err
	}
	if strings.HasPrefix(target, "/") {
		if !w.root.Absolute {
			return w.escape(target)
		}
		w.dirs = w.dirs[:1]
	}
	return w.prepend(target)
}
