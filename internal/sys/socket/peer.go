package socket

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Peer returns who is at the other end of a Unix socket, as this process's namespaces number them.
func Peer(conn syscall.Conn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	unreachable := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(unreachable, err)
}

// IsOurs reports whether the other end is this user's. Anyone can bind or dial an abstract address.
func IsOurs(conn syscall.Conn) bool {
	peer, err := Peer(conn)
	return err == nil && int(peer.Uid) == os.Geteuid()
}
