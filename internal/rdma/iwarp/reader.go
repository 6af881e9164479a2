package iwarp

import (
	"hash/crc32"
	"io"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/socket"
)

const (
	// stagingSize holds the largest frame, and many small ones.
	stagingSize = 128 << 10
	// usualLookahead takes in a few messages at once, yet little of a large payload that follows them.
	usualLookahead = 8 << 10
)

// reader takes bytes from the socket: headers and messages into a staging buffer, and
// tagged payloads straight into their windows.
type reader struct {
	socket syscall.RawConn
	// staging[start:end] has been read but not consumed.
	staging    []byte
	start, end int
	// lookahead is how many bytes a read may stage before we know where they belong.
	lookahead int

	checksummed bool
	crc         uint32

	// The arguments and results of tryRead live here, so that a read allocates nothing.
	attempt func(fd uintptr) bool
	guard   *window
	direct  []byte
	staged  []byte
	vectors [2]unix.Iovec
	err     error
}

func newReader(raw syscall.RawConn, checksummed bool) *reader {
	r := &reader{socket: raw, staging: make([]byte, stagingSize), lookahead: usualLookahead, checksummed: checksummed}
	r.attempt = r.tryRead
	return r
}

// peek returns the next n bytes, which stay valid until the next peek or place.
func (r *reader) peek(n int) ([]byte, error) {
	for r.end-r.start < n {
		if err := r.fill(n - (r.end - r.start)); err != nil {
			return nil, err
		}
	}
	return r.staging[r.start : r.start+n : r.start+n], nil
}

// consume passes over n bytes that have been peeked, and adds them to the CRC.
func (r *reader) consume(n int) {
	r.sum(r.staging[r.start : r.start+n])
	r.start += n
}

func (r *reader) sum(b []byte) {
	if r.checksummed {
		r.crc = crc32.Update(r.crc, castagnoli, b)
	}
}

// place consumes bytes until they fill into, which is part of guard's memory.
func (r *reader) place(into []byte, guard *window) error {
	if err := guard.enter(); err != nil {
		return err
	}
	n := copy(into, r.staging[r.start:r.end])
	guard.leave()
	r.consume(n)

	var err error
	r.direct, r.guard = into[n:], guard
	for len(r.direct) > 0 && err == nil {
		err = r.fill(0)
	}
	r.direct, r.guard = nil, nil
	return err
}

// fill reads once, into r.direct and then the staging buffer, where it makes room for need bytes.
func (r *reader) fill(need int) error {
	if r.start > 0 {
		r.start, r.end = 0, copy(r.staging, r.staging[r.start:r.end])
	}
	r.staged = r.staging[r.end:min(r.end+need+r.lookahead, len(r.staging))]
	if err := r.socket.Read(r.attempt); err != nil {
		return lost(err)
	}
	return r.err
}

// tryRead reports false if the socket has nothing yet. It never blocks.
func (r *reader) tryRead(fd uintptr) bool {
	if r.err = r.guard.enter(); r.err != nil {
		return true
	}
	defer r.guard.leave()
	r.vectors = [2]unix.Iovec{socket.Vector(r.direct), socket.Vector(r.staged)}
	switch got, errno := socket.Receive(fd, r.vectors[:]); {
	case errno == unix.EAGAIN:
		return false
	case errno != 0:
		r.err = lost(errno)
	case got == 0:
		r.err = lost(io.EOF)
	default:
		placed := min(got, len(r.direct))
		r.sum(r.direct[:placed])
		r.direct = r.direct[placed:]
		r.end += got - placed
	}
	return true
}
