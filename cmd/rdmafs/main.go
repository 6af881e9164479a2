// Command rdmafs mounts NFS exports over RDMA, without root.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/job"
	"rdmafs/internal/sys/memory"
	"rdmafs/internal/sys/reexec"
)

// Exit statuses, as mount(8) has them.
const (
	exitUsage   = 1
	exitFailure = 32
)

// exitError ends the program with a status other than exitFailure. Without a cause it prints nothing.
type exitError struct {
	status int
	cause  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.cause) }

func usagef(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

func main() {
	memory.SpareAddressSpace()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	log := newLogger()
	err := dispatch(ctx, log)
	stop()
	status := exitFailure
	if exit, ok := errors.AsType[*exitError](err); ok {
		status, err = exit.status, exit.cause
	} else if err == nil {
		return
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if err != nil {
		log.Error(err)
	}
	os.Exit(status)
}

func dispatch(ctx context.Context, log *logrus.Logger) error {
	switch reexec.Current() {
	case reexec.Keeper:
		return endAs(job.Keep(log))
	case reexec.JobDaemon:
		return serveJob()
	case reexec.Watcher:
		return watch(os.Args[1])
	case reexec.Daemon:
		reexec.Adopt() // It has its parent's command line, which leads it to mount.
	}
	return rootCommand(log, os.Args[0], os.Args[1:]).ExecuteContext(ctx)
}
