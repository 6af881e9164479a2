package rig

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"
)

// ChangedAfterCreation runs create, and reports whether the attributes of name in dir changed once it had that name.
func ChangedAfterCreation(t testing.TB, dir, name string, create func()) bool {
	t.Helper()
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	Must(t, err)
	defer unix.Close(watch)
	_, err = unix.InotifyAddWatch(watch, dir, unix.IN_CREATE|unix.IN_ATTRIB)
	Must(t, err)
	create()
	events := make([]byte, 4096)
	n, err := unix.Read(watch, events)
	Must(t, err)
	// Each event ends in its file's name. The first is the creation.
	return bytes.Count(events[:n], []byte(name+"\x00")) > 1
}
