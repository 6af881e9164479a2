package openfile

import (
	"context"
	"syscall"

	"rdmafs/internal/buf"
	"rdmafs/internal/filedata"
	"rdmafs/internal/sys/wait"
)

// Write takes data to send later. flags are the descriptor's: with O_SYNC, O_DSYNC or O_DIRECT
// it returns only when the data is safe, and with O_APPEND the data goes to the end of the file.
func (f *File) Write(ctx context.Context, offset uint64, data buf.Span, flags int) error {
	f.inode.Kernel.Shown(offset + uint64(data.Len()))
	err := f.write(ctx, offset, data, flags)
	if err != nil {
		f.inode.Kernel.DoubtSize() // The kernel keeps the size that it had, even if the data has reached the server.
		f.failed.Store(true)
	}
	if flags&syscall.O_DIRECT != 0 {
		f.writesDirectly.Store(true)
	}
	return err
}

func (f *File) write(ctx context.Context, offset uint64, data buf.Span, flags int) (err error) {
	c, m := f.content, f.inode.Mount
	if flags&syscall.O_APPEND != 0 {
		if offset, err = f.appendOffset(ctx, offset, flags&syscall.O_DIRECT != 0); err != nil {
			return err
		}
	}
	if limit := m.Limits.MaxFileSize; offset > limit || uint64(data.Len()) > limit-offset {
		return syscall.EFBIG
	}
	if err := c.queue.Report(&f.told, filedata.ToWrite); err != nil {
		return err
	}
	m.Counters.BytesWritten.Add(int64(data.Len()))
	err = c.admitWrite(ctx, byteRange{offset, offset + uint64(data.Len())}, func() error {
		err := c.queue.Write(ctx, &f.opening, offset, data)
		c.lastWritten.Raise(m.Clock.Now())
		c.ahead.Overwritten(offset, data.Len())
		return err
	})
	if err == nil && (m.Settings().Sync || flags&(syscall.O_DSYNC|syscall.O_DIRECT) != 0) {
		return f.Sync(ctx)
	}
	return err
}

// appendOffset returns the end of the file. The kernel appends at the size that it holds, without asking whether that is fresh.
func (f *File) appendOffset(ctx context.Context, kernels uint64, direct bool) (uint64, error) {
	n := f.inode
	if direct { // The kernel sends the pieces of a large asynchronous append all at once, and they must be taken in order.
		wait.Announce(ctx)
		briefly, cancel := context.WithTimeout(ctx, filedata.IdleLimit) // Another client may have truncated the file instead.
		defer cancel()
		_ = f.content.queue.Await(briefly, func() bool { return n.Size() >= kernels })
	}
	if n.UnsafeEnd() == 0 { // With data unsent, the end is ours.
		if _, err := n.Attributes(ctx, f.who); err != nil {
			return 0, err
		}
	}
	end := n.Size()
	if end != kernels {
		n.DropData()
	}
	return end, nil
}

// BypassedPages implements vfs.File. The kernel drops the pages before such a write, and another open may have read them again since.
func (f *File) BypassedPages(ctx context.Context, offset uint64, length int) {
	f.writesDirectly.Store(true)
	var shared bool
	f.content.with(func() { shared = len(f.content.held) > 1 })
	if shared {
		f.inode.Kernel.DropRange(ctx, offset, length)
	}
}
