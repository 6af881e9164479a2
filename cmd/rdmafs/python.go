package main

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/cli/python"
)

// pythonVerb starts the Python package's helper, with a listening socket as its standard input.
const pythonVerb = "serve-python"

func servePython(log *logrus.Logger) error {
	// A scheduler signals the whole job, whose programs then save their work through the helper.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	inherited, err := net.FileListener(os.Stdin)
	listener, isUnix := inherited.(*net.UnixListener)
	if err != nil || !isUnix {
		return usagef("%s is only for the Python package to start", pythonVerb)
	}
	if err := os.Stdin.Close(); err != nil {
		return fmt.Errorf("closing the socket's first descriptor: %w", err)
	}
	log.SetLevel(logrus.WarnLevel)
	python.Serve(listener, log)
	return nil
}
