// Package reexec starts this program again, since Go cannot fork.
//
// Start makes a child that has a role and a socket to its parent. The child's main asks Current for the role, and the
// code of that role calls Adopt before it starts any program. Restart replaces this process instead.
// What the new program needs to know travels in an environment variable, which it removes so that its own children do not see it.
package reexec

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/process"
	"rdmafs/internal/sys/socket"
)

const (
	// self is this program, even if its file has been replaced or lies under a mount.
	self = "/proc/self/exe"
	// childVariable holds the role, the descriptor of the socket and those of the files, with spaces between them.
	childVariable = "_RDMAFS_CHILD"
	// restartVariable holds the note that was given to Restart.
	restartVariable = "_RDMAFS_RESTARTED"
)

// Role says what a child is for.
type Role string

const (
	// Daemon serves a mount in the background.
	Daemon Role = "daemon"
	// Watcher unmounts after a daemon with auto_unmount has died.
	Watcher Role = "unmount-watcher"
	// Keeper starts the command of `rdmafs run` and waits for it.
	Keeper Role = "job-keeper"
	// JobDaemon serves the mount of `rdmafs run`.
	JobDaemon Role = "job-daemon"
)

// processName is what ps shows and pkill matches. Only the daemons are called rdmafs, so that `pkill rdmafs` spares those that clean up after them.
func (r Role) processName() string {
	if r == Daemon || r == JobDaemon {
		return "rdmafs"
	}
	return string(r)
}

// Start starts a child, and returns its process ID and a socket to it. Either side reads the end of the file when the other has gone.
// args begin with the name that the child is called by, and attributes may be nil.
//
// No descriptor is renumbered, because MPI and `make -j` pass some by number to the command that a keeper starts.
// A program that another goroutine starts during this call would therefore inherit the files too.
func Start(role Role, args []string, attributes *syscall.SysProcAttr, files ...*os.File) (pid int, child *os.File, err error) {
	ours, theirs, err := socket.Pair()
	if err != nil {
		return 0, nil, err
	}
	defer theirs.Close()
	defer func() {
		if err != nil {
			_ = ours.Close()
		}
	}()
	value := string(role)
	for _, file := range append([]*os.File{theirs}, files...) {
		inheritable, err := unix.Dup(int(file.Fd())) // A copy is not closed on exec.
		if err != nil {
			return 0, nil, err
		}
		defer unix.Close(inheritable)
		value += " " + strconv.Itoa(inheritable)
	}
	pid, err = syscall.ForkExec(self, args, &syscall.ProcAttr{
		Env: append(os.Environ(), childVariable+"="+value), Files: []uintptr{0, 1, 2}, Sys: attributes,
	})
	if err != nil {
		return 0, nil, err
	}
	return pid, ours, nil
}

// Wait returns how a child has ended.
func Wait(pid int) (status syscall.WaitStatus) {
	for {
		if _, err := syscall.Wait4(pid, &status, 0, nil); !errors.Is(err, syscall.EINTR) {
			return status
		}
	}
}

var role, descriptors, _ = strings.Cut(os.Getenv(childVariable), " ")

// Current returns the role of this process, which is empty unless Start started it.
func Current() Role { return Role(role) }

// Inheritance is what a child has from Start.
type Inheritance struct {
	Parent *os.File
	// Files are the descriptors of Start's files, in their order.
	Files []int
}

// Adopt gives a child its name, and returns its inheritance, which no program that it starts will get. Later calls return the same.
// Every role but a keeper also closes what else it has inherited, or it would hold its caller's pipes and locks for as long as the mount lasts.
func Adopt() Inheritance { return adopt() }

var adopt = sync.OnceValue(func() Inheritance {
	_ = os.Unsetenv(childVariable)
	var fds []int
	for word := range strings.SplitSeq(descriptors, " ") {
		fd, _ := strconv.Atoi(word)
		unix.CloseOnExec(fd)
		fds = append(fds, fd)
	}
	if Current() != Keeper {
		CloseInherited()
	}
	rename(Current().processName())
	return Inheritance{Parent: os.NewFile(uintptr(fds[0]), "parent"), Files: fds[1:]}
})

// CloseInherited gives up every inherited descriptor, except standard error and what Adopt returns.
func CloseInherited() {
	for _, fd := range process.Descriptors() {
		// Go opens everything with close-on-exec, so a descriptor without it was inherited.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > unix.Stderr && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	pointAtNull(unix.Stdin, unix.Stdout)
}

// Detach gives up the working directory and standard error, the last things that a child shares with its caller.
func Detach() {
	_ = os.Chdir("/")
	pointAtNull(unix.Stderr)
}

func pointAtNull(fds ...int) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(null)
	for _, fd := range fds {
		_ = unix.Dup3(null, fd, 0)
	}
}

// rename names each thread, which the kernel has called "exe" after the path that was run.
func rename(name string) {
	paths, _ := filepath.Glob("/proc/self/task/*/comm")
	for _, path := range paths {
		_ = os.WriteFile(path, []byte(name), 0)
	}
}

// Restart replaces this process with a new run of itself, which has the same arguments and role, and more variables in its environment.
// It must come before Adopt, and returns only if it fails.
func Restart(note string, variables ...string) error {
	return unix.Exec(self, os.Args, slices.Concat(os.Environ(), variables, []string{restartVariable + "=" + note}))
}

// Restarted returns the note that was given to Restart, if this process came from there, and gives the process its name back.
func Restarted() (note string, restarted bool) {
	note, restarted = os.LookupEnv(restartVariable)
	if restarted {
		_ = os.Unsetenv(restartVariable)
		rename(filepath.Base(os.Args[0]))
	}
	return note, restarted
}
