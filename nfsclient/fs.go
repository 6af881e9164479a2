package nfsclient

import (
	"context"
	"io/fs"
)

// FS returns the directory as an [fs.FS], whose calls and files are bounded by ctx. It implements
// [fs.StatFS], [fs.ReadDirFS], [fs.ReadFileFS] and [fs.ReadLinkFS] too, and its files are of type [*File].
func (d *Dir) FS(ctx context.Context) fs.FS { return exportFS{ctx, d} }

type exportFS struct {
	ctx context.Context
	dir *Dir
}

var _ interface {
	fs.StatFS
	fs.ReadDirFS
	fs.ReadFileFS
	fs.ReadLinkFS
} = exportFS{}

// ifValid makes a call only for a name that package fs allows.
func ifValid[T any](e exportFS, op, name string, call func(context.Context, string) (T, error)) (none T, err error) {
	if !fs.ValidPath(name) {
		return none, pathError(op, name, fs.ErrInvalid)
	}
	return call(e.ctx, name)
}

func (e exportFS) Open(name string) (fs.File, error) {
	f, err := ifValid(e, "open", name, e.dir.Open)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (e exportFS) Stat(name string) (fs.FileInfo, error) {
	return ifValid(e, "stat", name, e.dir.Stat)
}

func (e exportFS) Lstat(name string) (fs.FileInfo, error) {
	return ifValid(e, "lstat", name, e.dir.Lstat)
}

func (e exportFS) ReadDir(name string) ([]fs.DirEntry, error) {
	return ifValid(e, "readdir", name, e.dir.ReadDir)
}

func (e exportFS) ReadLink(name string) (string, error) {
	return ifValid(e, "readlink", name, e.dir.ReadLink)
}

func (e exportFS) ReadFile(name string) ([]byte, error) {
	return ifValid(e, "open", name, e.dir.ReadFile)
}
