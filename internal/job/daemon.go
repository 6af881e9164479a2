package job

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/daemon"
	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/sys/memory"
	"rdmafs/internal/sys/reexec"
	"rdmafs/internal/sys/socket"
)

// A daemon's arguments are a source, a directory and options for each of its mounts, and then the number of mounts in the job.
// Its files are, for each mount, a listener, the directory beneath, and a link to the keeper that started it.
const argumentsPerMount, filesPerMount = 3, 3

// startDaemon starts one process for the members that hold a listener, so that they share its buffers and its locked memory.
// It is the front's child, so that the keeper's children are the job and nothing else.
// It is born with its links to this keeper: a mount can fail before any connection has been accepted, and someone must hear why.
func startDaemon(members []*member, inJob int) (pid int, err error) {
	args := []string{"rdmafs"}
	var files []*os.File
	defer func() {
		for _, file := range files {
			_ = file.Close()
		}
	}()
	for _, m := range members {
		args = append(args, m.Source, m.Dir, m.Options)
		for _, open := range []func() (*os.File, error){m.listener.File, m.beneath.Bequeath, m.linkToChild} {
			file, err := open()
			if err != nil {
				return 0, err
			}
			files = append(files, file)
		}
	}
	pid, unused, err := reexec.Start(reexec.JobDaemon, append(args, strconv.Itoa(inJob)),
		&syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_PARENT}, files...)
	if err != nil {
		return 0, err
	}
	return pid, unused.Close()
}

// linkToChild gives the member its link, and returns the other end.
func (m *member) linkToChild() (*os.File, error) {
	ours, theirs, err := socket.Pair()
	if err == nil {
		m.link = newLink[fromDaemon, toDaemon](ours)
	}
	return theirs, err
}

// Starter makes one mount. It chooses the log, since each mount has its own options for that.
type Starter func(context.Context, daemon.Config) (*daemon.Daemon, error)

// Serve is the whole life of a job's daemon. What goes wrong with a mount is told to its keepers.
func Serve(start Starter) error {
	caught := make(chan os.Signal, signalBacklog)
	catch(caught)
	files, args := reexec.Adopt().Files, os.Args[1:]
	inJob, err := strconv.Atoi(args[len(args)-1])
	if err != nil {
		return err
	}
	memory.DivideAmong(inJob)

	hosts := make([]*host, len(files)/filesPerMount)
	for i := range hosts {
		if hosts[i], err = inheritHost(args[i*argumentsPerMount:], files[i*filesPerMount:]); err != nil {
			return err
		}
		hosts[i].config.SharesProcess = len(hosts) > 1
	}
	go func() {
		for sig := range caught {
			for _, h := range hosts {
				h.testify(sig.(syscall.Signal))
			}
		}
	}()
	var tried atomic.Int32
	var serving sync.WaitGroup
	for _, h := range hosts {
		serving.Go(func() {
			h.run(func(ctx context.Context, config daemon.Config) (*daemon.Daemon, error) {
				d, err := start(ctx, config)
				if int(tried.Add(1)) == len(hosts) { // Until then, a relative path in the options needs the working directory.
					letGo()
				}
				return d, err
			})
		})
	}
	serving.Wait()
	return nil
}

// inheritHost takes the first mount's part of what startDaemon gives.
func inheritHost(args []string, files []int) (*host, error) {
	file := os.NewFile(uintptr(files[0]), "listener")
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, fmt.Errorf("taking over the socket of the job's daemon: %w", err)
	}
	return &host{
		config:   daemon.Config{Source: args[0], Dir: args[1], Options: args[2], Beneath: mounts.InheritBeneath(files[1])},
		listener: listener.(*net.UnixListener), starter: newLink[toDaemon, fromDaemon](os.NewFile(uintptr(files[2]), "keeper")),
		terms:   newRequest(Mount{Source: args[0], Options: args[2]}),
		mounted: make(chan struct{}), finished: make(chan struct{}), keepers: map[*keeperLink]bool{},
	}, nil
}
