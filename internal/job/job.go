// Package job runs a command with mounts that last exactly as long as the command and what it starts.
//
// That takes three processes beside the command, all of them this program:
//
//	front    what the user started. It passes its signals to the keeper, and stops and ends as the command does.
//	keeper   in the job's namespaces and the front's process group. It joins a daemon or starts one, starts the
//	         command, adopts its orphans, and leaves the daemon when the last has ended. It outlives a killed front.
//	daemon   in a session of its own, so that Ctrl-Z does not stop it. It serves each mount until its
//	         last keeper has left, and no signal but SIGKILL ends it sooner. It is the front's child.
//
// A private mount and a shared one differ only in the namespaces, and in whether other keepers know the mount's address.
// Each mount has an address of its own, so a keeper starts one daemon for those of its mounts that no other run has made.
package job

import (
	"encoding/gob"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/reexec"
	"rdmafs/internal/sys/signals"
)

// Mount is what to mount where. Dir is canonical.
type Mount struct {
	Source, Dir, Options string
	// Quiet leaves the mount out of the run's closing line.
	Quiet bool
}

// Config is a run's mounts, none of which lies within another.
type Config struct {
	Mounts []Mount
	Shared bool
}

// dirs names the directories, for a message.
func (c Config) dirs() string {
	var dirs []string
	for _, mount := range c.Mounts {
		dirs = append(dirs, mount.Dir)
	}
	return strings.Join(dirs, ", ")
}

// Ending is how a command ended: by Signal, unless that is 0, or else with Status.
type Ending struct {
	Status int
	Signal syscall.Signal
}

func endingOf(status syscall.WaitStatus) Ending {
	if status.Signaled() {
		return Ending{Signal: status.Signal()}
	}
	return Ending{Status: status.ExitStatus()}
}

// Exit ends this process in the same way. A shell stops its script after Ctrl-C only if the command died of that.
func (e Ending) Exit() {
	if e.Signal != 0 {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // Our core would replace the command's.
		signals.Raise(e.Signal)
		e.Status = 128 + int(e.Signal) // The first process of a container survives that.
	}
	os.Exit(e.Status)
}

// link carries messages between two of the processes. They are in gob, since a path need not be UTF-8.
type link[In, Out any] struct {
	// in is closed when the other end has gone.
	in   chan In
	conn io.ReadWriteCloser

	mu      sync.Mutex
	encoder *gob.Encoder
}

func newLink[In, Out any](conn io.ReadWriteCloser) *link[In, Out] {
	l := &link[In, Out]{in: make(chan In), conn: conn, encoder: gob.NewEncoder(conn)}
	go func() {
		defer close(l.in)
		for decoder := gob.NewDecoder(conn); ; {
			var message In
			if decoder.Decode(&message) != nil {
				return
			}
			l.in <- message
		}
	}()
	return l
}

// send cannot fail: the loss of the other end shows on in.
func (l *link[In, Out]) send(message Out) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.encoder.Encode(message)
}

func (l *link[In, Out]) close() {
	_ = l.conn.Close()
	for range l.in { //nolint:revive // This lets the reader end.
	}
}

// letGo gives up the working directory, and every inherited descriptor but standard error.
// A pipe then ends when the command closes it, and a lock when the command drops it.
func letGo() {
	_ = os.Chdir("/")
	reexec.CloseInherited()
}
