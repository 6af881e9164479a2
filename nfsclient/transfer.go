package nfsclient

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
)

var errNotStable = fmt.Errorf("the server answers a stable write as if it were unstable: %w", syscall.EIO)

// maxPieces is how many calls one read or write keeps in flight.
const maxPieces = 16

// pipeline runs move on the pieces of p, several at a time and starting them in order. A piece ends
// at a multiple of size. pipeline returns how many bytes came before the first error, and that error.
func pipeline(p []byte, offset int64, size int, move func(piece []byte, offset int64) (int, error)) (n int, err error) {
	var mu sync.Mutex
	next, failedAt := 0, len(p)
	n = len(p)
	work := func() {
		mu.Lock()
		defer mu.Unlock()
		for next < len(p) && err == nil {
			from := next
			next = min(len(p), from+size-int((offset+int64(from))%int64(size)))
			piece := p[from:next]
			mu.Unlock()
			moved, failure := move(piece, offset+int64(from))
			mu.Lock()
			if failure != nil && from < failedAt {
				failedAt, n, err = from, from+moved, failure
			}
		}
	}
	var others sync.WaitGroup
	for range min(pieces(p, offset, size), maxPieces) - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
	return n, err
}

func pieces(p []byte, offset int64, size int) int {
	return (int(offset%int64(size)) + len(p) + size - 1) / size
}

func (f *openFile) readAt(ctx context.Context, p []byte, offset int64) (n int, err error) {
	switch {
	case f.remote == nil:
		return 0, syscall.EISDIR
	case f.flag&syscall.O_ACCMODE == os.O_WRONLY:
		return 0, syscall.EBADF
	case offset < 0:
		return 0, errNegative
	case int64(len(p)) > math.MaxInt64-offset:
		return 0, syscall.EINVAL
	}
	size := f.client.limits.MaxRead
	for n < len(p) && err == nil {
		// Past the size that the file was seen to have, the pipeline fills slowly: most such reads find nothing.
		run := f.size.Load() - offset - int64(n)
		if run <= 0 {
			run = int64(max(n, nfs.PageSize))
		}
		var moved int
		moved, err = pipeline(p[n:n+int(min(run, int64(len(p)-n)))], offset+int64(n), size, func(piece []byte, offset int64) (int, error) {
			return f.readPiece(ctx, piece, offset)
		})
		n += moved
	}
	if end := offset + int64(n); n > 0 && end > f.size.Load() {
		f.size.Store(end)
	}
	if n == len(p) {
		return n, nil
	}
	return n, err
}

// readPiece reads through a buffer of our own, since the server may write to it after the caller has left.
func (f *openFile) readPiece(ctx context.Context, piece []byte, offset int64) (n int, err error) {
	into := buf.Get(len(piece))
	defer into.Release()
	for n < len(piece) {
		result, err := f.remote.Read(ctx, uint64(offset)+uint64(n), into.Slice(n, len(piece)))
		if err != nil {
			return n, err
		}
		n += copy(piece[n:], into.Bytes[n:n+result.Count])
		if result.EOF {
			return n, io.EOF
		}
	}
	return n, nil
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

// writeAt returns how many bytes are safe. Unstable data is safe once
// a COMMIT returns the verifier that its WRITE returned (RFC 1813 §3.3.21).
func (f *openFile) writeAt(ctx context.Context, p []byte, offset int64) (int, error) {
	if err := f.checkWrite(offset, len(p)); err != nil {
		return 0, err
	}
	// One stable WRITE costs less than a WRITE and a COMMIT.
	n, unstable, err := f.send(ctx, p, offset, pieces(p, offset, f.client.limits.MaxWrite) == 1)
	if n == 0 || unstable.first.Load() == nil {
		return n, err
	}
	verifier, _, commitErr := f.remote.Commit(ctx)
	if commitErr != nil {
		return 0, commitErr
	}
	if unstable.note(verifier); !unstable.mixed.Load() {
		return n, err
	}
	// Stable writes need no second chance, so a server that keeps restarting cannot keep us busy.
	n, unstable, rewriteErr := f.send(ctx, p[:n], offset, true)
	switch {
	case unstable.first.Load() != nil:
		return 0, errNotStable
	case rewriteErr != nil:
		return n, rewriteErr
	}
	return n, err
}

// verifiers are those of some unstable writes.
type verifiers struct {
	first atomic.Pointer[nfs.Verifier]
	mixed atomic.Bool
}

func (v *verifiers) note(verifier nfs.Verifier) {
	if !v.first.CompareAndSwap(nil, &verifier) && *v.first.Load() != verifier {
		v.mixed.Store(true)
	}
}

func (f *openFile) send(ctx context.Context, p []byte, offset int64, stable bool) (n int, unstable *verifiers, err error) {
	seen := &verifiers{}
	n, err = pipeline(p, offset, f.client.limits.MaxWrite, func(piece []byte, offset int64) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		data := buf.Clone(piece)
		defer data.Release()
		for done := 0; done < data.Len(); {
			result, err := f.remote.Write(ctx, uint64(offset)+uint64(done), data.Slice(done, data.Len()), stable)
			if err != nil {
				return done, err
			}
			if !result.Stable {
				seen.note(result.Verifier)
			}
			done += result.Count
		}
		return len(piece), nil
	})
	return n, seen, err
}
