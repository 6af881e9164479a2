// Package socket makes the system calls that move bytes through a socket that never blocks.
//
// An ordinary system call wakes Go's monitor thread, which polls for a while and hands the processor to another thread
// if the call takes 20 µs. That costs more than a small transfer does, so those are made without telling the scheduler.
package socket

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// brief is the most bytes for which a call keeps its processor. Meanwhile the collector cannot stop the world.
const brief = 64 << 10

// Vector describes b to the kernel.
func Vector(b []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(b)}
	v.SetLen(len(b))
	return v
}

// Receive fills vectors, of which there is at least one, with what has arrived. It fails with EAGAIN if nothing has.
func Receive(fd uintptr, vectors []unix.Iovec) (int, unix.Errno) {
	return transfer(unix.SYS_RECVMSG, fd, vectors, unix.MSG_DONTWAIT)
}

// Send sends as much of vectors, of which there is at least one, as the socket has room for.
func Send(fd uintptr, vectors []unix.Iovec, flags uintptr) (int, unix.Errno) {
	return transfer(unix.SYS_SENDMSG, fd, vectors, flags|unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func transfer(call, fd uintptr, vectors []unix.Iovec, flags uintptr) (int, unix.Errno) {
	message, size := unix.Msghdr{Iov: &vectors[0]}, 0
	message.SetIovlen(len(vectors))
	for _, v := range vectors {
		size += int(v.Len)
	}
	for {
		var n uintptr
		var errno unix.Errno
		if size <= brief {
			n, _, errno = unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(&message)), flags)
		} else {
			n, _, errno = unix.Syscall(call, fd, uintptr(unsafe.Pointer(&message)), flags)
		}
		if errno != unix.EINTR {
			return int(n), errno
		}
	}
}
