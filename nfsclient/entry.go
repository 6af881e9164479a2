package nfsclient

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// Entry is an [fs.DirEntry] that holds its object's handle and attributes, as they were when it was listed.
// Using it takes no lookup. It follows no symbolic link, and gives ESTALE once the object is gone.
type Entry struct {
	client *Client
	node   engine.Node
}

// Name returns the last element of Path.
func (e *Entry) Name() string { return path.Base(e.node.Name) }

// Path returns the name that the listing or the walk was given, followed by those that lead to the entry.
func (e *Entry) Path() string { return e.node.Path() }

// IsDir reports whether it is a directory.
func (e *Entry) IsDir() bool { return e.node.Attr.Type == nfs.Directory }

// Type is [fs.ModeIrregular] if the server would tell only the name.
func (e *Entry) Type() fs.FileMode {
	if e.node.Refusal != 0 {
		return fs.ModeIrregular
	}
	return typeModes[e.node.Attr.Type]
}

func (e *Entry) String() string { return fs.FormatDirEntry(e) }

// Info returns the attributes that came with the listing. It makes no call.
func (e *Entry) Info() (fs.FileInfo, error) {
	if e.node.Refusal != 0 {
		return nil, pathError("lstat", e.Name(), e.node.Refusal)
	}
	return newInfo(e.node.Name, e.node.Attr), nil
}

func (e *Entry) run(ctx context.Context, work func(context.Context) error) error {
	if e.node.Refusal != 0 {
		return pathError("open", e.Path(), e.node.Refusal)
	}
	return e.client.runOn(ctx, "open", e.Path(), work)
}

// Open opens the entry for reading, as [Dir.Open] does.
func (e *Entry) Open(ctx context.Context) (*File, error) {
	f := &openFile{client: e.client, name: e.Path(), flag: os.O_RDONLY}
	if err := e.run(ctx, func(ctx context.Context) error { return f.open(ctx, &engine.Place{Entry: e.node.Entry}, 0) }); err != nil {
		return nil, err
	}
	return &File{ctx: ctx, shared: f}, nil
}

// ReadFile returns all that the file holds. A small one takes one call.
func (e *Entry) ReadFile(ctx context.Context) (data []byte, err error) {
	err = e.run(ctx, func(ctx context.Context) (err error) {
		data, err = engine.ReadAll(ctx, e.client.ops, e.node.Entry)
		return err
	})
	return data, err
}

// Dir returns the directory that the entry is. It makes no call.
func (e *Entry) Dir() (*Dir, error) {
	if !e.IsDir() {
		return nil, pathError("open", e.Path(), cmp.Or(e.node.Refusal, syscall.ENOTDIR))
	}
	return e.client.dirAt(e.node.Handle), nil
}
