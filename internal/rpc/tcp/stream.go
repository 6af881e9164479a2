package tcp

import (
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/socket"
)

// stream reads a connection as its own Read would, but with the cheaper calls of package socket.
type stream struct {
	raw syscall.RawConn
	// The arguments and results of tryRead live here, so that a read allocates nothing.
	tryOnce func(fd uintptr) bool
	into    [1]unix.Iovec
	got     int
	errno   unix.Errno
}

func newStream(raw syscall.RawConn) *stream {
	s := &stream{raw: raw}
	s.tryOnce = s.tryRead
	return s
}

func (s *stream) Read(p []byte) (int, error) {
	s.into[0] = socket.Vector(p)
	err := s.raw.Read(s.tryOnce)
	s.into[0] = unix.Iovec{}
	switch {
	case err != nil:
		return 0, err
	case s.errno != 0:
		return 0, os.NewSyscallError("read", s.errno)
	case s.got == 0 && len(p) > 0:
		return 0, io.EOF
	default:
		return s.got, nil
	}
}

func (s *stream) tryRead(fd uintptr) bool {
	s.got, s.errno = socket.Receive(fd, s.into[:])
	return s.errno != unix.EAGAIN
}
