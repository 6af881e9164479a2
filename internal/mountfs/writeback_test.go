package mountfs

import (
	"bytes"
	"context"
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
)

func TestAWriterThatKeepsOverwritingDoesNotStarveAFlush(t *testing.T) {
	const records, stride, size = 32, 1000, 100
	for name, need := range map[string]inode.Need{"stat": inode.NeedWritten, "fsync": inode.NeedCommitted} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, fs := mountFake(t, 1, "")
				f := openFake(t, fs)
				want := make([]byte, (records-1)*stride+size)
				rewrite := func(round int) {
					for i := range records {
						record := bytes.Repeat([]byte{byte(round)}, size)
						copy(want[i*stride:], record)
						must(t, f.Write(t.Context(), uint64(i*stride), buf.Wrap(record), 0))
					}
				}
				rewrite(0)
				flushed := make(chan error, 1)
				go func() { flushed <- f.node.Await(context.Background(), need) }()
				for round := 1; len(flushed) == 0; round++ {
					if round > 100 {
						t.Fatalf("the flush still waits, after %v", server.takeCalls())
					}
					time.Sleep(200 * time.Microsecond)
					rewrite(round)
				}
				must(t, <-flushed)
				must(t, f.Sync(t.Context()))
				wantDurable(t, server, want)
			})
		})
	}
}

func TestAwaitClosedWaitsOnlyForReleasedFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, fs := mountFake(t, 1, "")
		server.closing = make(chan struct{})
		f := openFake(t, fs)
		must(t, fs.AwaitClosed(t.Context()))

		f.Release()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := fs.AwaitClosed(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v while the server was away", err)
		}
		close(server.closing)
		must(t, fs.AwaitClosed(t.Context()))
	})
}

func TestATruncationThatMayBeTheKernelsOwnIsRefused(t *testing.T) {
	const direct, waits = syscall.O_DIRECT, syscall.O_DSYNC
	for name, c := range map[string]struct {
		flags         int
		bypassesPages bool
		by            process.Truncator
		size          uint64
		first, second error
	}{
		"after a direct write":                  {flags: direct, by: process.EitherTruncates, first: syscall.EINTR},
		"after one that bypasses the pages":     {flags: waits, bypassesPages: true, by: process.EitherTruncates, first: syscall.EINTR},
		"that would extend the file":            {flags: direct, by: process.EitherTruncates, size: 100, first: syscall.EINTR},
		"that is seen to be the kernel's":       {flags: direct, by: process.KernelTruncates, first: syscall.EINTR, second: syscall.EINTR},
		"but not after a write through pages":   {flags: waits, by: process.EitherTruncates},
		"nor if it is seen to be the program's": {flags: direct, by: process.ProgramTruncates},
		"nor if it changes nothing":             {flags: direct, by: process.KernelTruncates, size: uint64(len("old and theirs"))},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, fs := mountFake(t, 1, "")
				server.replace([]byte("old"))
				f := openFake(t, fs)
				server.replace([]byte("old and theirs"))
				server.with(func() { server.refuse = syscall.EDQUOT })
				wantErrno(t, f.Write(t.Context(), 20, buf.Wrap([]byte("ours")), c.flags), syscall.EDQUOT)
				if c.bypassesPages {
					f.BypassedPages(t.Context(), 20, len("ours"))
				}
				for _, want := range []error{c.first, c.second} {
					if _, err := f.SetAttr(placed{Context: t.Context(), truncator: c.by}, nfs.SetAttr{Size: &c.size}); !errors.Is(err, want) {
						t.Errorf("got the error %v, want %v", err, want)
					}
				}
			})
		})
	}
}
