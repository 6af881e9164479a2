package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/process"
)

// A daemon is this program run again with the same arguments and daemonMark in its
// environment. It shares the terminal until it writes a byte to readyDescriptor.
const (
	daemonMark      = "_RDMAFS_DAEMON"
	readyDescriptor = 3
)

// startDaemon returns when the daemon is ready, or with its exit status if it fails. It inherits files after readyDescriptor.
func startDaemon(ctx context.Context, files ...*os.File) error {
	ready, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()
	program, err := os.Executable()
	if err != nil {
		return err
	}
	daemon := &exec.Cmd{
		Path: program, Args: os.Args, Env: append(os.Environ(), daemonMark+"=1"),
		Stderr: os.Stderr, ExtraFiles: append([]*os.File{theirs}, files...),
	}
	withholdDescriptors()
	err = daemon.Start()
	_ = theirs.Close()
	if err != nil {
		return fmt.Errorf("starting the daemon: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = daemon.Process.Signal(syscall.SIGTERM) })()
	if n, _ := ready.Read(make([]byte, 1)); n == 1 {
		return nil
	}
	if err := daemon.Wait(); !daemon.ProcessState.Exited() {
		return fmt.Errorf("the daemon ended before the mount was ready: %w", err)
	}
	return &exitError{status: daemon.ProcessState.ExitCode()} // It has said why.
}

// withholdDescriptors keeps the caller's pipes and locks from the daemon, which would hold them
// for as long as the mount lasts. close_range(2) can do this only from Linux 5.11.
func withholdDescriptors() {
	for _, fd := range process.Descriptors() {
		if fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
}

// isDaemon reports whether startDaemon started this process.
func isDaemon() bool { return os.Getenv(daemonMark) != "" }

// leaveTerminal lets the process that started this daemon return.
func leaveTerminal() {
	// Not sooner: while an automount is pending, autofs blocks all but the automounter's process group on the directory.
	_, _ = unix.Setsid()
	_ = os.Chdir("/")
	if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil {
		_ = unix.Dup3(int(null.Fd()), unix.Stderr, 0)
		_ = null.Close()
	}
	_, _ = unix.Write(readyDescriptor, []byte{0})
	_ = unix.Close(readyDescriptor)
}
