package nfsclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"rdmafs/internal/nfs"
	"rdmafs/internal/xdr"
)

// maxEntries bounds the memory that one call takes for a listing, to about 1 GiB.
const maxEntries = 1 << 22

var errManyEntries = fmt.Errorf("the directory has over %d entries, so read it in parts with File.ReadDir: %w", maxEntries, syscall.EOVERFLOW)

// ReadDir returns a directory's entries, sorted by name. Their Info makes no call.
func (c *Client) ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error) {
	dir, err := c.OpenFile(ctx, name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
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
	client *Client
	dir    nfs.Handle

	// pending is the rest of the latest page, and next is where the one after it starts.
	pending  []nfs.DirEntry
	next     nfs.Position
	ended    bool
	progress nfs.Progress
}

func (l *listing) rewind() { *l = listing{client: l.client, dir: l.dir} }

func (l *listing) read(ctx context.Context, n int) (entries []fs.DirEntry, err error) {
	for (n <= 0 || len(entries) < n) && err == nil {
		switch {
		case len(l.pending) == 0 && l.ended && n > 0 && len(entries) == 0:
			return nil, io.EOF
		case len(l.pending) == 0 && l.ended:
			return entries, nil
		case len(l.pending) == 0:
			err = l.fetch(ctx)
		case len(entries) == maxEntries && n <= 0:
			err = errManyEntries
		default:
			var entry fs.DirEntry
			if entry, err = l.take(ctx); entry != nil {
				entries = append(entries, entry)
			}
		}
	}
	return entries, err
}

func (l *listing) fetch(ctx context.Context) error {
	read := func(position nfs.Position) (nfs.Page, error) { return l.client.ops.ReadDir(ctx, nil, l.dir, position) }
	page, err := read(l.next)
	if errors.Is(err, nfs.ErrBadCookie) && l.next.Cookie != 0 {
		var position nfs.Position
		if position, err = nfs.FindAgain(l.next.Cookie, read); err == nil {
			page, err = read(position)
		}
	}
	if err == nil && !page.Last {
		err = l.progress.Advance(page.End().Cookie)
	}
	if err != nil {
		return err
	}
	if l.pending, l.ended = page.Entries, page.Last; !page.Last {
		l.next = page.End()
	}
	return nil
}

// take returns the next pending entry, or nil if that has been removed since it was listed.
func (l *listing) take(ctx context.Context) (entry fs.DirEntry, err error) {
	listed := l.pending[0]
	if listed.Handle == "" {
		listed.Entry, _, err = l.client.ops.Lookup(ctx, nil, nfs.Name{Dir: l.dir, Name: listed.Name})
	}
	refusal, refused := errors.AsType[nfs.Status](err)
	switch {
	case err == nil:
		entry = fs.FileInfoToDirEntry(&info{listed.Name, listed.Attr})
	case errors.Is(err, xdr.ErrMalformed):
		entry = bareEntry{listed.Name, syscall.EIO}
	case !refused:
		return nil, err
	case refusal != nfs.ErrNoEnt:
		entry = bareEntry{listed.Name, refusal.Errno()}
	}
	l.pending = l.pending[1:]
	return entry, nil
}

// bareEntry is a name about which the server will say nothing more.
type bareEntry struct {
	name    string
	refusal syscall.Errno
}

func (e bareEntry) Name() string               { return e.name }
func (e bareEntry) IsDir() bool                { return false }
func (e bareEntry) Type() fs.FileMode          { return fs.ModeIrregular }
func (e bareEntry) Info() (fs.FileInfo, error) { return nil, pathError("lstat", e.name, e.refusal) }
