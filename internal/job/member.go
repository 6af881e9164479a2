package job

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/sys/socket"
)

// progressPause is the time between two lines about a wait for the server.
const progressPause = 10 * time.Second

// member is a keeper's view of one mount.
type member struct {
	Mount
	Shared  bool
	beneath *mounts.Beneath
	log     *logrus.Logger

	// listener is set from when this keeper has bound the mount's address until its daemon has that.
	listener *net.UnixListener
	// link is nil until a daemon has been reached. ours says that this keeper started it.
	link *link[fromDaemon, toDaemon]
	ours bool

	// over says that the daemon has no more to tell, and gone that it has hung up.
	ready, leaving, over, gone bool
	// refusal is why the mount never became ready, and failure what went wrong once it had.
	refusal, failure error
	traffic          *traffic

	// A shared mount is held, so that `unmount` finds it busy even between two files.
	held    mounts.Mount
	release func()

	interruptions        int
	interrupted, waiting time.Time
}

var errNoAnswer = errors.New("the daemon's address is taken, and nothing answers there")

// approach reaches the mount's daemon, or else binds its address. Whoever does that is the one to start a daemon.
func (m *member) approach() (err error) {
	address := addressOf(m.Dir, m.Shared)
	m.listener, err = net.ListenUnix("unix", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		conn, err := dialDaemon(address, m.Dir)
		if err == nil {
			m.link = newLink[fromDaemon, toDaemon](conn)
		}
		return err
	} else if err != nil {
		return fmt.Errorf("making the daemon's socket: %w", err)
	}
	return nil
}

// anew returns a member for another try at the same mount.
func (m *member) anew() *member {
	return &member{Mount: m.Mount, Shared: m.Shared, beneath: m.beneath, log: m.log}
}

func dialDaemon(address *net.UnixAddr, dir string) (*net.UnixConn, error) {
	conn, err := net.DialUnix("unix", nil, address)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.EAGAIN):
		return nil, errNoAnswer
	case err != nil:
		return nil, fmt.Errorf("reaching the daemon: %w", err)
	case !socket.IsOurs(conn):
		_ = conn.Close()
		return nil, fmt.Errorf("another user has the socket %s, through which runs share %s: choose another directory", address, dir)
	}
	return conn, nil
}

// missed reports whether the daemon was already ending.
func (m *member) missed() bool { return m.over && !m.ready && m.refusal == nil }

func (m *member) hear(message fromDaemon) {
	m.traffic = message.Traffic
	switch {
	case message.Ready:
		m.ready = true
		m.refusal = m.hold()
	case !message.Over:
		m.showWait(message)
	case !m.ready && message.Error != "":
		m.over, m.refusal = true, errors.New(message.Error)
	case m.ready && !m.leaving:
		m.over, m.failure = true, m.unmounted(message.Error)
		m.log.Errorf("%s has been unmounted, and the job is still running", m.Dir)
	default:
		m.over = true
		if message.Error != "" {
			m.failure = errors.New(message.Error)
		}
	}
}

func (m *member) hold() (err error) {
	if !m.Shared {
		return nil
	}
	if m.held, err = mounts.Find(m.Dir); err == nil {
		m.release, err = m.held.Hold()
	}
	return err
}

func (m *member) unmounted(loss string) error {
	text := m.Dir + " was unmounted before the job had ended, so what the job wrote afterwards is not on the server"
	if m.Shared {
		text += ": it may be on the local disk, under that directory"
	}
	if loss != "" {
		text += "; " + loss
	}
	return errors.New(text)
}

// lose notes that the daemon has hung up. A dead mount stays for the rest of the job, since it keeps writes off the local disk.
func (m *member) lose() {
	switch {
	case m.over:
	case m.ready:
		m.failure = fmt.Errorf("the daemon of %s died before the job had ended: data that was not closed or synced by then is lost", m.Dir)
		if !m.leaving {
			m.log.Errorf("the daemon of %s has died, and every use of that directory now fails: if it ran out of memory, lower cache_size", m.Dir)
		}
	case m.ours:
		m.refusal = errors.New("the daemon ended before the mount was ready")
	}
	m.over, m.gone = true, true
}

func (m *member) leave() {
	if m.Shared && m.ready && !m.over {
		// The daemon knows nothing of `umount -l` while the mount is held.
		if now, _ := mounts.Find(m.Dir); now.Device != m.held.Device {
			m.failure = m.unmounted("")
		}
	}
	m.leaving = true
	m.link.send(toDaemon{})
}

// outcome lets go of the mount once the daemon has had its last word.
func (m *member) outcome() error {
	if m.release != nil {
		m.release()
	}
	if m.Shared && m.ready && m.failure != nil {
		if now, _ := mounts.Find(m.Dir); now.Device == m.held.Device && now.Dead() {
			removeBuried := now.NoteBuried()
			_ = mounts.Detach(m.Dir, mounts.IfIdle) // It is busy for all but the last run.
			removeBuried()
		}
	}
	return m.failure
}

func (m *member) showWait(progress fromDaemon) {
	if progress.Unwritten == 0 || time.Since(m.waiting) < progressPause {
		return
	}
	m.waiting = time.Now()
	how := "a second SIGINT or SIGTERM gives that up"
	if progress.Stalled != "" {
		how = progress.Stalled + "; " + how
	}
	m.log.Infof("waiting for the server to take %s from %s; %s", humanize.IBytes(uint64(progress.Unwritten)), m.Dir, how)
}

// interrupt stops the wait for the server at the second signal, but only once that wait has been announced.
// The first is the scheduler's warning, after which the data has the grace period to arrive.
func (m *member) interrupt(now time.Time) {
	if now.Sub(m.interrupted) < relayDelay {
		return // Another copy of the same one.
	}
	m.interrupted = now
	if m.interruptions++; m.interruptions > 1 && !m.waiting.IsZero() {
		m.link.send(toDaemon{GiveUp: true})
	}
}
