package job

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"rdmafs/internal/daemon"
	"rdmafs/internal/sys/socket"
)

const (
	progressInterval = time.Second
	// farewellPatience is how long the server is waited for once it has all the data.
	farewellPatience = 3 * time.Second
)

// toDaemon is first a request. The next one, or the end of the link, says that the run is leaving.
type toDaemon struct {
	Request *request
	GiveUp  bool
}

// fromDaemon is a signal that the daemon got, the word that the mount is ready, the last word, or else progress.
type fromDaemon struct {
	Signal syscall.Signal
	Ready  bool

	Over    bool
	Error   string
	Traffic *traffic

	Unwritten int64
	Stalled   string
}

type keeperLink = link[toDaemon, fromDaemon]

// host is the daemon's side of one mount: it admits keepers, and ends the mount with the last.
type host struct {
	config   daemon.Config
	listener *net.UnixListener
	// starter leads to the keeper that started the daemon.
	starter *keeperLink
	terms   *request
	losses  losses

	// mounted is closed when daemon or refusal is set, and finished when the mount has gone and outcome is set.
	mounted, finished chan struct{}
	daemon            *daemon.Daemon
	refusal, outcome  error

	mu sync.Mutex
	// Once keepers has become empty it stays so, and end has been called.
	keepers map[*keeperLink]bool
	ending  bool
	end     context.CancelFunc
	guests  sync.WaitGroup
}

// run is the whole life of the mount.
func (h *host) run(start Starter) {
	var ctx context.Context
	ctx, h.end = context.WithCancel(context.Background())
	defer h.end()
	h.receive(h.starter)
	h.guests.Go(h.accept)

	if h.daemon, h.refusal = start(ctx, h.config); h.refusal == nil {
		h.daemon.OnLoss(h.losses.add)
	}
	close(h.mounted)
	if h.refusal == nil {
		h.outcome = h.daemon.RunForJob(ctx)
	}
	close(h.finished)
	_ = h.listener.Close()
	h.guests.Wait()
}

// testify tells the keepers of a signal, for their relays.
func (h *host) testify(sig syscall.Signal) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for keeper := range h.keepers {
		go keeper.send(fromDaemon{Signal: sig}) // A stopped one must not hold up the rest.
	}
}

func (h *host) accept() {
	for {
		conn, err := h.listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(progressInterval) // Out of descriptors, perhaps.
		case !socket.IsOurs(conn):
			_ = conn.Close()
		default:
			h.receive(newLink[toDaemon, fromDaemon](conn))
		}
	}
}

func (h *host) receive(keeper *keeperLink) {
	admitted := h.admit(keeper)
	h.guests.Go(func() {
		defer keeper.close()
		if admitted {
			h.serve(keeper)
			h.linger(keeper)
		} else {
			// It starts the next daemon, once this one is out of the way.
			h.linger(keeper)
			keeper.send(fromDaemon{Over: true})
		}
	})
}

func (h *host) admit(keeper *keeperLink) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.ending {
		h.keepers[keeper] = true
	}
	return !h.ending
}

// dismiss reports whether the keeper was the last, and ends the mount if so.
func (h *host) dismiss(keeper *keeperLink) (last bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.keepers, keeper)
	if h.ending = len(h.keepers) == 0; h.ending {
		h.end()
	}
	return h.ending
}

// linger returns when the keeper has hung up or the mount has gone.
func (h *host) linger(keeper *keeperLink) {
	for alive := true; alive; {
		select {
		case _, alive = <-keeper.in:
		case <-h.finished:
			return
		}
	}
}

func (h *host) serve(keeper *keeperLink) {
	mark := h.losses.mark()
	asked := (<-keeper.in).Request
	ready, err := h.greet(keeper, asked)
	last := fromDaemon{Over: true}
	if ready {
		before := trafficOf(h.daemon.Report())
		strays := watchForStrays(h.config.Dir, h.daemon.Beneath(), asked.Inherited)
		keeper.send(fromDaemon{Ready: true})
		select {
		case <-keeper.in:
		case <-h.finished:
		}
		err = errors.Join(h.seeOff(keeper, mark), strays.check())
		last.Traffic = trafficOf(h.daemon.Report()).since(before)
	} else {
		h.dismiss(keeper)
	}
	if err != nil {
		last.Error = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	keeper.send(last)
}

// greet returns when the keeper can have the mount, cannot, or no longer wants it.
func (h *host) greet(keeper *keeperLink, asked *request) (ready bool, err error) {
	if asked == nil {
		return false, nil
	}
	if err := h.terms.refuse(asked, h.config.Dir); err != nil {
		return false, err
	}
	select {
	case <-h.mounted:
		return h.refusal == nil, h.refusal
	case <-keeper.in:
		return false, nil
	}
}

// seeOff flushes while the keeper is still counted, so that other runs can join for as long as that takes.
func (h *host) seeOff(keeper *keeperLink, mark int) error {
	flushed := h.follow(keeper, h.daemon.Flush())
	if !h.dismiss(keeper) && !h.isFinished() {
		if unwritten := h.daemon.Report().Cache.UnwrittenBytes.Load(); !flushed && unwritten > 0 {
			return errors.Join(h.losses.since(mark),
				fmt.Errorf("the server has not taken %s yet, which stays with the other runs that use %s", humanize.IBytes(uint64(unwritten)), h.config.Dir))
		}
		return h.losses.since(mark)
	}
	if !flushed || !h.follow(keeper, h.finished) {
		h.daemon.Abandon()
	}
	<-h.finished
	return errors.Join(h.losses.since(mark), h.outcome)
}

func (h *host) isFinished() bool {
	select {
	case <-h.finished:
		return true
	default:
		return false
	}
}

// follow sends progress until done is closed, and reports whether that came before the wait was given up.
func (h *host) follow(keeper *keeperLink, done <-chan struct{}) bool {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	for in, needed := keeper.in, time.Now(); time.Since(needed) < farewellPatience; {
		select {
		case <-done:
			return true
		case message, alive := <-in:
			if message.GiveUp {
				return false
			} else if !alive {
				in = nil
			}
		case <-ticker.C:
			report := h.daemon.Report()
			progress := fromDaemon{Unwritten: report.Cache.UnwrittenBytes.Load(), Stalled: report.Stalled}
			keeper.send(progress)
			if progress.Unwritten > 0 {
				needed = time.Now()
			}
		}
	}
	return false
}
