package fuse

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// largeMessage has room for any request or reply, and smallMessage for all but data, listings and extended attributes.
	largeMessage = maxRequest + 4<<10
	smallMessage = 8 << 10
	// mediumMessage has room for any extended attribute, and the listing that the C library asks for.
	mediumMessage = 64<<10 + smallMessage
)

// message is a buffer from a pool. A request that waits long holds only small ones, if it can.
type message struct {
	bytes []byte
	pool  *sync.Pool
}

var smallMessages, mediumMessages, largeMessages sync.Pool

func newMessage(size int) *message {
	pool, room := &smallMessages, smallMessage
	if size > mediumMessage {
		pool, room = &largeMessages, largeMessage
	} else if size > smallMessage {
		pool, room = &mediumMessages, mediumMessage
	}
	m, _ := pool.Get().(*message)
	if m == nil {
		m = &message{make([]byte, room), pool}
	}
	m.bytes = m.bytes[:size]
	return m
}

func (m *message) release() { m.pool.Put(m) }

// device is the source of requests on /dev/fuse.
type device struct {
	fd      int
	answer  func(request []byte)
	next    *message
	backlog *backlog

	// Go's poller watches the device through an epoll of our own, which is armed only
	// during sleep. Otherwise each request would wake the thread that waits for the network.
	alarm   *os.File
	sleeper syscall.RawConn
}

// newDevice takes over fd, unless it fails.
func newDevice(fd int, answer func([]byte), backlog *backlog) (*device, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	err = errors.Join(unix.SetNonblock(fd, true), unix.SetNonblock(epoll, true),
		unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT}))
	d := &device{fd: fd, answer: answer, backlog: backlog, next: newMessage(largeMessage), alarm: os.NewFile(uintptr(epoll), "epoll")}
	if err == nil {
		d.sleeper, err = d.alarm.SyscallConn()
	}
	if err != nil {
		_ = d.alarm.Close()
		return nil, err
	}
	return d, nil
}

func (d *device) receive() (answer func(), err error) {
	d.backlog.awaitRoom()
	n, err := unix.Read(d.fd, d.next.bytes)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
		return nil, errNoRequest
	} else if err != nil {
		return nil, err
	}
	request := d.next
	if n <= smallMessage {
		request = newMessage(n)
		copy(request.bytes, d.next.bytes)
	} else {
		d.next = newMessage(largeMessage)
	}
	return func() {
		d.answer(request.bytes[:n])
		request.release()
	}, nil
}

func (d *device) pause() {
	runtime.Gosched()
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // The caller may be waiting for this processor.
}

func (d *device) sleep() {
	armed := false
	err := d.sleeper.Read(func(epoll uintptr) (done bool) {
		if !armed && unix.EpollCtl(int(epoll), unix.EPOLL_CTL_MOD, d.fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}) != nil {
			return true
		}
		armed = true
		var event [1]unix.EpollEvent
		n, _ := unix.EpollWait(int(epoll), event[:], 0) // Taking the event disarms it.
		return n != 0
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = d.alarm.SetReadDeadline(time.Time{})
	} else if err != nil { // Go's poller has refused it.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(d.fd), Events: unix.POLLIN}}, -1)
	}
}

func (d *device) wake() { _ = d.alarm.SetReadDeadline(time.Unix(0, 1)) }

func (d *device) close() {
	_ = d.alarm.Close()
	_ = unix.Close(d.fd)
}
