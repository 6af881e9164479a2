package local

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
)

// maxCopy keeps one copy_file_range(2) short enough to interrupt.
const maxCopy = 64 << 20

// file calls every write stable, and makes that true in Close. No restart can lose its data without ending the copy too.
type file struct {
	fd      int
	writing bool
	// size is the one at the opening. Files in /proc have more than that.
	size uint64
	// forget, if not nil, takes the file out of its openFiles.
	forget      func()
	awaitWriter sync.Once
}

// Open opens a file for reading or else for writing. O_NONBLOCK is for a FIFO that has taken its name.
func (o *Ops) Open(_ context.Context, _ *nfs.Identity, handle nfs.Handle, mode nfs.OpenMode) (nfs.Opened, error) {
	if mode == nfs.OpenWrite {
		fd, _, err := open(handle, unix.O_WRONLY|unix.O_NONBLOCK)
		if err != nil {
			return nfs.Opened{}, err
		}
		return nfs.Opened{File: &file{fd: fd, writing: true}}, nil
	}
	fd, stat, err := open(handle, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nfs.Opened{}, err
	}
	return nfs.Opened{File: &file{fd: fd, size: uint64(stat.Size), forget: o.reading.add(handle, fd)}}, nil
}

// OpenSmall is Open.
func (o *Ops) OpenSmall(ctx context.Context, who *nfs.Identity, handle nfs.Handle, _ nfs.SmallOpen) (nfs.Opened, error) {
	return o.Open(ctx, who, handle, nfs.OpenRead)
}

// ReadFiles reads them in parallel.
func (o *Ops) ReadFiles(ctx context.Context, who *nfs.Identity, files []*nfs.FileRead) {
	nfs.ReadEach(ctx, o, who, files)
}

// Batch leaves every step to its caller.
func (*Ops) Batch(context.Context, *nfs.Identity, nfs.StepKind, []*nfs.Step) {}

// Create is always exclusive, and leaves the umask to the kernel.
func (*Ops) Create(_ context.Context, _ *nfs.Identity, name nfs.Name, spec nfs.NewFile) (created nfs.Created, err error) {
	err = with(name.Dir, searching, func(dir int) error {
		fd, err := unix.Openat(dir, name.Name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(spec.Mode))
		if err != nil {
			return err
		}
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return errors.Join(err, unix.Close(fd))
		}
		created = nfs.Created{Entry: entryOf(pathIn(name), &stat), File: &file{fd: fd, writing: true}, New: true}
		return nil
	})
	return created, err
}

func (f *file) Read(ctx context.Context, offset uint64, into buf.Span) (nfs.ReadResult, error) {
	if err := ctx.Err(); err != nil {
		return nfs.ReadResult{}, err
	}
	// A long write(2) moves the file's time as it begins, and Linux lets reads pass it. This seek waits for its end.
	if f.size > nfs.MaxTransfer {
		f.awaitWriter.Do(func() { _, _ = unix.Seek(f.fd, 0, unix.SEEK_DATA) })
	}
	n, err := unix.Pread(f.fd, into.Bytes, int64(offset))
	return nfs.ReadResult{Count: max(n, 0), EOF: n == 0 || offset+uint64(n) == f.size}, err
}

func (f *file) Write(ctx context.Context, offset uint64, data buf.Span, _ bool) (nfs.WriteResult, error) {
	if err := ctx.Err(); err != nil {
		return nfs.WriteResult{}, err
	}
	n, err := unix.Pwrite(f.fd, data.Bytes, int64(offset))
	return nfs.WriteResult{Count: max(n, 0), Stable: true}, err
}

func (f *file) WriteAndSet(ctx context.Context, offset uint64, data buf.Span, _ nfs.SetAttr) (nfs.WriteResult, bool, error) {
	result, err := f.Write(ctx, offset, data, true)
	return result, false, err
}

func (f *file) SetAttr(_ context.Context, change nfs.SetAttr) (nfs.Update, error) {
	return nfs.Update{}, setAttr(f.fd, change)
}

func (f *file) Seek(_ context.Context, offset uint64, hole bool) (uint64, error) {
	whence := unix.SEEK_DATA
	if hole {
		whence = unix.SEEK_HOLE
	}
	at, err := unix.Seek(f.fd, int64(offset), whence)
	if errors.Is(err, syscall.EINVAL) {
		err = syscall.EOPNOTSUPP
	}
	return uint64(at), err
}

// CopyFrom calls any failure a lack of support. Reading and writing then meet the real one, if there is any.
func (f *file) CopyFrom(ctx context.Context, source nfs.File, sourceOffset, offset, length uint64) (uint64, nfs.Update, error) {
	if from, ours := source.(*file); ours && ctx.Err() == nil {
		if n, err := unix.CopyFileRange(from.fd, new(int64(sourceOffset)), f.fd, new(int64(offset)), int(min(length, maxCopy)), 0); err == nil {
			return uint64(n), nfs.Update{}, nil
		}
	}
	return 0, nfs.Update{}, syscall.EOPNOTSUPP
}

func (f *file) Close(ctx context.Context) (err error) {
	if f.forget != nil {
		f.forget()
	}
	if f.writing {
		if err = ctx.Err(); err == nil {
			err = exceptUnsupported(unix.Fsync(f.fd))
		}
	}
	return cmp.Or(err, unix.Close(f.fd))
}

// Commit is for a caller that cannot wait for Close to make the data durable.
func (f *file) Commit(context.Context) (nfs.Verifier, nfs.Update, error) {
	return 0, nfs.Update{}, exceptUnsupported(unix.Fdatasync(f.fd))
}

func (*file) Lock(context.Context, nfs.Lock) error                   { return syscall.EOPNOTSUPP }
func (*file) Unlock(context.Context, nfs.LockOwner, nfs.Range) error { return syscall.EOPNOTSUPP }
func (*file) TestLock(context.Context, nfs.Lock) (*nfs.Lock, error)  { return nil, syscall.EOPNOTSUPP }

func (*file) Allocate(context.Context, uint64, uint64) (nfs.Update, error) {
	return nfs.Update{}, syscall.EOPNOTSUPP
}

func (*file) Deallocate(context.Context, uint64, uint64) (nfs.Update, error) {
	return nfs.Update{}, syscall.EOPNOTSUPP
}
