package nfsclient

import (
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// ReadDir returns a directory's entries, sorted by name. Each is an [*Entry].
// It fails beyond 4,194,304 entries. [File.ReadDir] with a count has no such limit.
func (d *Dir) ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	dir, err := d.OpenFile(ctx, name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(0)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

// ReadDir implements [fs.ReadDirFile]: it returns the next n entries in the server's order, or all that are left if n <= 0.
func (f *File) ReadDir(n int) (entries []fs.DirEntry, err error) {
	_, err = f.runAtOffset("readdir", func(ctx context.Context) (_ int, err error) {
		if f.shared.listing == nil {
			return 0, syscall.ENOTDIR
		}
		entries, err = f.shared.listing.read(ctx, n)
		return 0, err
	})
	return entries, err
}

// listing is a directory that is being read.
type listing struct {
	engine.Lister
	client *Client
	dir    *engine.Node
	// pending is the rest of the latest page.
	pending []engine.Item
}

func newListing(c *Client, dir nfs.Handle, name string) *listing {
	return &listing{Lister: engine.Lister{Ops: c.ops, Dir: dir}, client: c, dir: &engine.Node{Item: engine.Item{Name: name}}}
}

func (l *listing) rewind() { *l = *newListing(l.client, l.Dir, l.dir.Name) }

func (l *listing) read(ctx context.Context, n int) (entries []fs.DirEntry, err error) {
	for (n <= 0 || len(entries) < n) && err == nil {
		switch {
		case len(l.pending) == 0 && l.Ended && n > 0 && len(entries) == 0:
			return nil, io.EOF
		case len(l.pending) == 0 && l.Ended:
			return entries, nil
		case len(l.pending) == 0:
			l.pending, err = l.Next(ctx)
		case len(entries) == engine.MaxEntries && n <= 0:
			err = engine.ErrManyEntries
		default:
			entries, l.pending = append(entries, &Entry{l.client, engine.Node{Item: l.pending[0], Parent: l.dir}}), l.pending[1:]
		}
	}
	return entries, err
}
