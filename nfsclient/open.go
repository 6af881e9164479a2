package nfsclient

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// Open opens a file or a directory for reading.
func (d *Dir) Open(ctx context.Context, name string) (*File, error) {
	return d.OpenFile(ctx, name, os.O_RDONLY, 0)
}

// Create makes or empties a file, and opens it for reading and writing. A new one has mode 0666 less the umask.
func (d *Dir) Create(ctx context.Context, name string) (*File, error) {
	return d.OpenFile(ctx, name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

// OpenFile is [os.OpenFile] on the export. It obeys O_NOFOLLOW and O_DIRECTORY too. As on
// every NFS mount, O_APPEND is not atomic between writers.
//
// ctx bounds the opening and all later calls on the file: see [File.WithContext].
func (d *Dir) OpenFile(ctx context.Context, name string, flag int, perm fs.FileMode) (*File, error) {
	var f *openFile
	last := engine.LastLink(flag&syscall.O_NOFOLLOW == 0 && !exclusive(flag))
	err := d.client.runOn(ctx, "open", name, func(ctx context.Context) error {
		return d.root.At(ctx, name, last, func(p *engine.Place) error {
			f = &openFile{client: d.client, name: name, flag: flag} // A second try may find another kind of object.
			return f.open(ctx, p, perm)
		})
	})
	if err != nil {
		return nil, err
	}
	return &File{ctx: ctx, shared: f}, nil
}

func exclusive(flag int) bool { return flag&(os.O_CREATE|os.O_EXCL) == os.O_CREATE|os.O_EXCL }

func (f *openFile) open(ctx context.Context, p *engine.Place, perm fs.FileMode) error {
	mode, _ := nfs.OpenModeOf(f.flag)
	creating := f.flag&os.O_CREATE != 0
	switch kind := p.Attr.Type; {
	case f.flag&syscall.O_DIRECTORY != 0 && creating:
		return syscall.EINVAL
	case !p.Exists() && !creating:
		return syscall.ENOENT
	case p.Exists() && exclusive(f.flag):
		return syscall.EEXIST
	case !p.Exists() && p.Slashed, kind == nfs.Directory && (creating || mode != nfs.OpenRead):
		return syscall.EISDIR
	case kind == nfs.Directory:
		f.handle, f.listing = p.Handle, newListing(f.client, p.Handle, f.name)
		return f.checkRights(ctx, nfs.Opened{})
	case f.flag&syscall.O_DIRECTORY != 0:
		return syscall.ENOTDIR
	case kind == nfs.Symlink:
		return syscall.ELOOP
	case p.Exists() && kind != nfs.Regular:
		return engine.ErrSpecial
	case f.client.readOnly && (!p.Exists() || mode != nfs.OpenRead):
		return syscall.EROFS
	case !p.Exists():
		return f.create(ctx, p.Name, nfs.NewFile{Mode: modeOf(perm), Umask: umask(), Open: mode, Exclusive: exclusive(f.flag)})
	}
	opened, err := f.client.ops.Open(ctx, nil, p.Handle, mode)
	if err != nil {
		return err
	}
	return f.adopt(ctx, p.Entry, opened, false)
}

func (f *openFile) create(ctx context.Context, name nfs.Name, file nfs.NewFile) error {
	created, err := f.client.ops.Create(ctx, nil, name, file)
	if !file.Exclusive && errors.Is(err, syscall.EEXIST) {
		return syscall.ESTALE // Another client has put something else there. Resolving again finds it.
	}
	if err != nil {
		return err
	}
	return f.adopt(ctx, created.Entry, nfs.Opened{File: created.File}, created.New)
}

// adopt finishes the opening of a regular file, or closes it.
func (f *openFile) adopt(ctx context.Context, entry nfs.Entry, opened nfs.Opened, isNew bool) (err error) {
	f.handle, f.remote = entry.Handle, opened.File
	f.size.Store(int64(entry.Attr.Size))
	if entry.Attr.Type != nfs.Regular {
		err = syscall.ESTALE
	} else if !isNew {
		if err = f.checkRights(ctx, opened); err == nil && f.flag&os.O_TRUNC != 0 {
			err = f.truncate(ctx, 0)
		}
	}
	c := f.client
	if err != nil {
		_ = opened.File.Close(ctx)
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files[f] = struct{}{}
	return nil
}

// checkRights refuses at the opening what the server would refuse later.
func (f *openFile) checkRights(ctx context.Context, opened nfs.Opened) (err error) {
	ops, rights := f.client.ops, opened.Access
	if opened.Attr == nil {
		if rights, _, err = ops.Access(ctx, nil, f.handle); err != nil {
			return err
		}
	}
	_, mask := nfs.OpenModeOf(f.flag)
	return nfs.PermitFile(ctx, ops, nil, f.handle, rights, mask)
}
