package nfsclient

import (
	"context"
	"math"
	"os"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

func (f *openFile) source(offset int64, length int) (s engine.Source, err error) {
	switch {
	case f.remote == nil:
		err = syscall.EISDIR
	case f.flag&syscall.O_ACCMODE == os.O_WRONLY:
		err = syscall.EBADF
	case offset < 0:
		err = errNegative
	case int64(length) > math.MaxInt64-offset:
		err = syscall.EINVAL
	}
	return engine.Source{File: f.remote, Size: f.size.Load(), MaxRead: f.client.limits.MaxRead}, err
}

func (f *openFile) readAt(ctx context.Context, p []byte, offset int64) (int, error) {
	source, err := f.source(offset, len(p))
	if err != nil {
		return 0, err
	}
	n, err := source.ReadAt(ctx, p, offset)
	if end := offset + int64(n); n > 0 && end > f.size.Load() {
		f.size.Store(end)
	}
	return n, err
}

func (f *openFile) checkWrite(offset int64, length int) error {
	limit := min(f.client.limits.MaxFileSize, math.MaxInt64)
	switch {
	case f.flag&syscall.O_ACCMODE == os.O_RDONLY:
		return syscall.EBADF
	case offset < 0:
		return errNegative
	case uint64(offset)+uint64(length) > limit:
		return syscall.EFBIG
	}
	return nil
}

// writeAt returns how many bytes are safe.
func (f *openFile) writeAt(ctx context.Context, p []byte, offset int64) (int, error) {
	if err := f.checkWrite(offset, len(p)); err != nil {
		return 0, err
	}
	w := engine.NewWriter(ctx, f.remote, f.client.limits.MaxWrite)
	w.PutCopy(offset, p)
	n, err := w.Finish(nfs.SetAttr{})
	return int(n), err
}

// seekToAppend moves to the end of a file that was opened with O_APPEND.
func (f *openFile) seekToAppend(ctx context.Context) error {
	if f.flag&os.O_APPEND == 0 {
		return nil
	}
	attr, err := f.stat(ctx)
	if err == nil {
		f.offset = int64(attr.Size)
	}
	return err
}
