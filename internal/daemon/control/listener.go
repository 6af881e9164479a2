package control

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/sys/rundir"
)

const (
	progressInterval = 200 * time.Millisecond
	// clientTimeout bounds the wait for a client to ask, or to take an answer.
	clientTimeout = 5 * time.Second
	maxClients    = 64
	maxRequest    = 64 << 10
)

// Listener answers on a mount's socket.
type Listener struct {
	socket  *net.UnixListener
	file    os.FileInfo
	daemon  Daemon
	workers sync.WaitGroup
}

// Listen makes the socket of a mount that this process serves. The mount has no Device if it was given as a descriptor.
func Listen(mount mounts.Mount, daemon Daemon) (*Listener, error) {
	dir, err := rundir.Own()
	if err != nil {
		return nil, err
	}
	path := socketPath(dir, mount)
	if mount.Device == "" {
		sweep(dir)
		path = filepath.Join(dir, handedPrefix+rand.Text()[:12]+socketSuffix)
	}
	_ = os.Remove(path) // The device number is ours now, so this is a dead or a draining daemon's.
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, fmt.Errorf("making the mount's socket: %w", err)
	}
	socket.SetUnlinkOnClose(false)
	l := &Listener{socket: socket, daemon: daemon}
	l.file, _ = os.Stat(path)
	l.workers.Go(l.accept)
	return l, nil
}

// sweep removes the randomly named sockets of daemons that were killed. A new one may not be listening yet.
func sweep(dir string) {
	paths, _ := filepath.Glob(filepath.Join(dir, handedPrefix+"*"+socketSuffix))
	for _, path := range paths {
		if info, err := os.Lstat(path); err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if conn, err := net.DialTimeout("unix", path, clientTimeout); err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path)
		}
	}
}

// Close removes the socket, and waits for the clients to get their answers. The daemon must have finished.
func (l *Listener) Close() {
	path := l.socket.Addr().String()
	if file, err := os.Stat(path); err == nil && os.SameFile(file, l.file) {
		_ = os.Remove(path)
	}
	_ = l.socket.Close()
	l.workers.Wait()
}

func (l *Listener) accept() {
	clients := make(chan struct{}, maxClients)
	for {
		conn, err := l.socket.Accept()
		if err != nil {
			select {
			case <-l.daemon.Finished():
				return
			case <-time.After(progressInterval): // Out of descriptors, perhaps.
				continue
			}
		}
		clients <- struct{}{}
		l.workers.Go(func() {
			l.answer(conn)
			_ = conn.Close()
			<-clients
		})
	}
}

func (l *Listener) answer(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(clientTimeout))
	var asked verb
	request := json.NewDecoder(io.LimitReader(conn, maxRequest))
	if request.Decode(&asked) != nil {
		return
	}
	switch asked {
	case report:
		_ = json.NewEncoder(conn).Encode(l.daemon.Report())
	case profile:
		l.answerProfile(conn, request)
	case flush:
		l.follow(conn, l.daemon.Flush(), func() error { return nil })
	case remount:
		l.answerRemount(conn, request)
	case leave, evict:
		l.daemon.Leave(asked == evict)
		l.follow(conn, l.daemon.Finished(), l.daemon.Outcome)
	case abandon:
		l.daemon.Abandon()
		fallthrough
	case await:
		l.follow(conn, l.daemon.Finished(), l.daemon.Outcome)
	}
}

// answerRemount sends progress, since a change to read-only waits for the server.
func (l *Listener) answerRemount(conn net.Conn, request *json.Decoder) {
	var options string
	if request.Decode(&options) != nil {
		return
	}
	var outcome error
	done := make(chan struct{})
	l.workers.Go(func() {
		defer close(done)
		outcome = l.daemon.Remount(options)
	})
	l.follow(conn, done, func() error { return outcome })
}

// follow sends progress until done is closed or the client has gone.
func (l *Listener) follow(conn net.Conn, done <-chan struct{}, outcome func() error) {
	progress := Progress{PID: os.Getpid(), Stays: l.daemon.SharesProcess()}
	for {
		report := l.daemon.Report()
		progress.Unwritten, progress.Stalled = report.Cache.UnwrittenBytes.Load(), report.Stalled
		_ = conn.SetDeadline(time.Now().Add(clientTimeout))
		if json.NewEncoder(conn).Encode(progress) != nil || progress.Done {
			return
		}
		select {
		case <-time.After(progressInterval):
		case <-done:
			progress.Done = true
			if err := outcome(); err != nil {
				progress.Error = err.Error()
			}
		}
	}
}
