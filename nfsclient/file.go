package nfsclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"rdmafs/internal/nfs"
)

var (
	errNegative = fmt.Errorf("negative offset or size: %w", syscall.EINVAL)
	errAppends  = fmt.Errorf("a file opened with O_APPEND is written only at its end: %w", syscall.EINVAL)
)

// File is an open file or directory. It may be used concurrently.
//
// The methods that package io defines take no context, so a File carries one.
type File struct {
	ctx    context.Context
	shared *openFile
}

// openFile is what a File and those that WithContext makes from it have in common.
type openFile struct {
	client *Client
	name   string
	flag   int
	handle nfs.Handle
	// remote is nil for a directory, and listing for anything else.
	remote  nfs.File
	listing *listing
	// size is the last one seen. It only plans reads.
	size atomic.Int64

	// using is held for reading by each call, and for writing by Close.
	using  sync.RWMutex
	closed atomic.Bool

	// position admits one of the calls that use offset or listing.
	position sync.Mutex
	offset   int64
}

// WithContext returns the same open file, with the same offset, whose calls are bounded by ctx instead.
func (f *File) WithContext(ctx context.Context) *File { return &File{ctx: ctx, shared: f.shared} }

// Name returns the name that the file was opened with.
func (f *File) Name() string { return f.shared.name }

func (f *File) run(op string, work func(context.Context) error) error {
	s := f.shared
	if !s.using.TryRLock() {
		return pathError(op, s.name, fs.ErrClosed)
	}
	defer s.using.RUnlock()
	if s.closed.Load() {
		return pathError(op, s.name, fs.ErrClosed)
	}
	err := s.client.run(f.ctx, work)
	if err == io.EOF { //nolint:errorlint // Only the end of the file is bare; that of a connection is a failure.
		return err
	}
	return pathError(op, s.name, err)
}

// runAtOffset is run for a call that moves the offset.
func (f *File) runAtOffset(op string, work func(context.Context) (int, error)) (n int, err error) {
	s := f.shared
	s.position.Lock()
	defer s.position.Unlock()
	err = f.run(op, func(ctx context.Context) (err error) {
		n, err = work(ctx)
		return err
	})
	s.offset += int64(n)
	return n, err
}

// ReadAt implements [io.ReaderAt]. The pieces of a large buffer are read in parallel.
func (f *File) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.run("read", func(ctx context.Context) (err error) {
		n, err = f.shared.readAt(ctx, p, offset)
		return err
	})
	return n, err
}

// Read implements [io.Reader]. It fills p unless the file ends first.
func (f *File) Read(p []byte) (int, error) {
	return f.runAtOffset("read", func(ctx context.Context) (int, error) {
		n, err := f.shared.readAt(ctx, p, f.shared.offset)
		if n > 0 && err == io.EOF { //nolint:errorlint // As in run.
			err = nil
		}
		return n, err
	})
}

// WriteAt implements [io.WriterAt]. The pieces of a large buffer are written in parallel.
// The n bytes that it counts are on stable storage. After an error, later ones may have been written too.
func (f *File) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.run("write", func(ctx context.Context) (err error) {
		if f.shared.flag&os.O_APPEND != 0 {
			return errAppends
		}
		n, err = f.shared.writeAt(ctx, p, offset)
		return err
	})
	return n, err
}

// Write implements [io.Writer], with the promises of WriteAt.
func (f *File) Write(p []byte) (int, error) {
	s := f.shared
	return f.runAtOffset("write", func(ctx context.Context) (int, error) {
		if err := s.seekToAppend(ctx); err != nil {
			return 0, err
		}
		return s.writeAt(ctx, p, s.offset)
	})
}

// Seek implements [io.Seeker]. A directory can only go back to its start.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	s := f.shared
	_, err := f.runAtOffset("seek", func(ctx context.Context) (int, error) {
		if s.listing != nil {
			if offset != 0 || whence != io.SeekStart {
				return 0, syscall.EISDIR
			}
			s.listing.rewind()
		}
		from, err := s.origin(ctx, whence)
		if err != nil {
			return 0, err
		}
		if offset > math.MaxInt64-from || from+offset < 0 {
			return 0, syscall.EINVAL
		}
		offset += from
		s.offset = offset
		return 0, nil
	})
	if err != nil {
		return 0, err
	}
	return offset, nil
}

func (f *openFile) origin(ctx context.Context, whence int) (int64, error) {
	switch whence {
	case io.SeekStart:
		return 0, nil
	case io.SeekCurrent:
		return f.offset, nil
	case io.SeekEnd:
		attr, err := f.stat(ctx)
		return int64(attr.Size), err
	}
	return 0, syscall.EINVAL
}

// Stat describes the file as [Dir.Stat] does.
func (f *File) Stat() (info fs.FileInfo, err error) {
	err = f.run("stat", func(ctx context.Context) error {
		attr, err := f.shared.stat(ctx)
		if err == nil {
			info = newInfo(f.shared.name, attr)
		}
		return err
	})
	return info, err
}

func (f *openFile) stat(ctx context.Context) (nfs.Attr, error) {
	attr, err := f.client.ops.GetAttr(ctx, nil, f.handle)
	if err == nil {
		f.size.Store(int64(attr.Size))
	}
	return attr, err
}

// Truncate sets the size of the file, and leaves the offset alone.
func (f *File) Truncate(size int64) error {
	return f.run("truncate", func(ctx context.Context) error {
		if err := f.shared.checkWrite(size, 0); err != nil {
			return err
		}
		return f.shared.truncate(ctx, size)
	})
}

func (f *openFile) truncate(ctx context.Context, size int64) error {
	f.size.Store(size)
	_, err := f.remote.SetAttr(ctx, nfs.SetAttr{Size: new(uint64(size)), Mtime: &nfs.SetTime{Now: true}})
	return err
}

// Close waits for the calls that are running on the file, and closes it. It cannot lose
// data. If the file's context has ended, the server is told in the background.
func (f *File) Close() error {
	s, c := f.shared, f.shared.client
	if s.closed.Swap(true) {
		return pathError("close", s.name, fs.ErrClosed)
	}
	s.using.Lock()
	defer s.using.Unlock()
	return c.runOn(context.Background(), "close", s.name, func(ctx context.Context) error {
		if s.remote == nil {
			return nil
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(f.ctx, cancel)()
		err := s.closeRemote(ctx)
		if f.ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	})
}

func (f *openFile) closeRemote(ctx context.Context) error {
	c := f.client
	c.mu.Lock()
	delete(c.files, f)
	c.mu.Unlock()
	return f.remote.Close(ctx)
}
