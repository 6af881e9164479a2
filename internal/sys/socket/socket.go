// Package socket makes the system calls that move bytes through a socket that never blocks.
//
// An ordinary system call wakes Go's monitor thread, which polls for a while and hands the processor to another thread
// if the call takes 20 µs. These calls only copy, and no more than a socket holds, so they do not tell the scheduler.
package socket

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Vector describes b to the kernel.
func Vector(b []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(b)}
	v.SetLen(len(b))
	return v
}

// Receive fills vectors, of which there is at least one, with what has arrived. It fails with EAGAIN if nothing has.
func Receive(fd uintptr, vectors []unix.Iovec) (int, unix.Errno) {
	return transfer(unix.SYS_RECVMSG, fd, vectors, 0)
}

// Send sends as much of vectors, of which there is at least one, as the socket has room for.
func Send(fd uintptr, vectors []unix.Iovec, flags uintptr) (int, unix.Errno) {
	return transfer(unix.SYS_SENDMSG, fd, vectors, flags|unix.MSG_NOSIGNAL)
}

func transfer(call, fd uintptr, vectors []unix.Iovec, flags uintptr) (int, unix.Errno) {
	message := unix.Msghdr{Iov: &vectors[0]}
	message.SetIovlen(len(vectors))
	for {
		if n, _, errno := unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(&message)), flags|unix.MSG_DONTWAIT); errno != unix.EINTR {
			return int(n), errno
		}
	}
}
