package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"rdmafs/internal/mounts"
	"rdmafs/internal/rundir"
	"rdmafs/internal/stats"
)

var (
	// ErrNoDaemon is wrapped when nothing listens on a mount's socket.
	ErrNoDaemon = errors.New("has no daemon")
	// ErrUnresponsive is wrapped when the daemon is there but stopped or stuck, or dies midway.
	ErrUnresponsive = errors.New("has a daemon that does not answer")
)

// Answer is the daemon's side of one conversation.
type Answer struct {
	dir     string
	conn    net.Conn
	decoder *json.Decoder
}

func ask(mount mounts.Mount, what verb) (*Answer, error) {
	for _, dir := range rundir.Of(mount.Owner) {
		conn, err := net.DialTimeout("unix", socketPath(dir, mount), clientTimeout)
		if errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("%s belongs to user %d: run this as that user or as root", mount.Dir, mount.Owner)
		}
		if err != nil {
			continue
		}
		_ = json.NewEncoder(conn).Encode(what) // A failure shows as the lack of an answer.
		return &Answer{dir: mount.Dir, conn: conn, decoder: json.NewDecoder(conn)}, nil
	}
	return nil, fmt.Errorf("%s %w: clear it with `rdmafs unmount %s`", mount.Dir, ErrNoDaemon, mount.Dir)
}

func next[T Progress | stats.Report](a *Answer) (*T, error) {
	_ = a.conn.SetDeadline(time.Now().Add(clientTimeout))
	var value T
	if err := a.decoder.Decode(&value); errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, fmt.Errorf("%s %w: see whether it is stopped, or run `rdmafs unmount --force %s`", a.dir, ErrUnresponsive, a.dir)
	} else if err != nil {
		return nil, fmt.Errorf("%s %w: it ended abruptly, and data that was not closed or synced may be lost", a.dir, ErrUnresponsive)
	}
	return &value, nil
}

// Close ends the conversation.
func (a *Answer) Close() { _ = a.conn.Close() }

// Report fetches a mount's counters.
func Report(mount mounts.Mount) (*stats.Report, error) {
	answer, err := ask(mount, report)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	counters, err := next[stats.Report](answer)
	if err == nil {
		counters.MountPoint = mount.Dir // The daemon knows only its first, which may be gone.
	}
	return counters, err
}

// Flush asks the daemon to write what it holds.
func Flush(mount mounts.Mount) (*Answer, error) { return ask(mount, flush) }

// Await asks to be told when the daemon has finished, after someone has unmounted it.
func Await(mount mounts.Mount) (*Answer, error) {
	answer, err := ask(mount, await)
	if err != nil {
		return nil, err
	}
	// Until it has answered once, the daemon could finish without having accepted the connection.
	if _, err := next[Progress](answer); err != nil {
		answer.Close()
		return nil, err
	}
	return answer, nil
}

// Abandon asks the daemon to unmount and finish without waiting for the server.
func Abandon(mount mounts.Mount) (*Answer, error) { return ask(mount, abandon) }

// Follow passes the daemon's progress to show, and returns the last.
func (a *Answer) Follow(ctx context.Context, show func(*Progress)) (*Progress, error) {
	for ctx.Err() == nil {
		progress, err := next[Progress](a)
		if err != nil || progress.Done {
			return progress, err
		}
		show(progress)
	}
	return nil, ctx.Err()
}
