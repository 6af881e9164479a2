package python

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/sys/socket"
)

const (
	// firstClientLimit ends a helper whose starter has died before it could connect.
	firstClientLimit = 10 * time.Second
	progressInterval = 100 * time.Millisecond
)

type helper struct {
	log         *logrus.Logger
	logbook     *logbook
	listener    *net.UnixListener
	appends     appendTurns
	opens       keptOpens
	directories knownDirectories

	mu      sync.Mutex
	clients int
	// sites has the exports for each list of options.
	sites map[string]*tree.Sites
}

// Serve answers its own user's connections, and returns when the last of them has closed.
func Serve(listener *net.UnixListener, log *logrus.Logger) {
	h := &helper{log: log, logbook: divert(log), listener: listener, sites: map[string]*tree.Sites{}}
	defer h.logbook.close()
	defer time.AfterFunc(firstClientLimit, func() { h.count(0) }).Stop()
	var serving sync.WaitGroup
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			break
		}
		if err != nil { // There are no descriptors to spare, most likely.
			log.Warn(err)
			time.Sleep(time.Second)
			continue
		}
		if !socket.IsOurs(conn) {
			_ = conn.Close()
			continue
		}
		h.count(1)
		serving.Go(func() {
			defer h.count(-1)
			defer conn.Close()
			if err := h.serve(conn); err != nil {
				log.Debugf("a Python client: %v", err)
			}
		})
	}
	serving.Wait()
	h.opens.closeAll()
	for _, sites := range h.sites {
		sites.Close()
	}
}

func (h *helper) count(more int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.clients += more; h.clients == 0 {
		_ = h.listener.Close()
	}
}

func (h *helper) sitesFor(options string) (sites *tree.Sites, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if sites = h.sites[options]; sites == nil {
		if sites, err = tree.NewSites(options, h.log); err == nil {
			h.sites[options] = sites
		}
	}
	return sites, err
}

// greet makes the memory here, since some builds of Python cannot.
func greet(conn *net.UnixConn) (*memory, error) {
	var version uint32
	if err := binary.Read(conn, binary.LittleEndian, &version); err != nil {
		return nil, err
	}
	m, fd, err := newMemory()
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	_, _, err = conn.WriteMsgUnix(binary.LittleEndian.AppendUint32(nil, Version), unix.UnixRights(fd), nil)
	if err == nil && version != Version {
		err = fmt.Errorf("it speaks version %d", version)
	}
	if err != nil {
		m.close()
		return nil, err
	}
	return m, nil
}

func (h *helper) serve(conn *net.UnixConn) error {
	m, err := greet(conn)
	if err != nil {
		return err
	}
	defer m.close()
	// The socket is read while a batch runs, to learn at once that its client has gone.
	ctx, leave := context.WithCancelCause(context.Background())
	defer leave(nil)
	batches := make(chan batch)
	go func() {
		defer close(batches)
		for {
			b, err := readBatch(conn, memorySize)
			if err != nil {
				leave(err)
				return
			}
			select {
			case batches <- b:
			case <-ctx.Done():
			}
		}
	}()
	for b := range batches {
		if retired, err := h.answer(ctx, conn, b, m); err != nil || retired {
			return err
		}
	}
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// answer runs a batch, and meanwhile passes on its progress and the log, since a call that waits is when a warning matters most.
func (h *helper) answer(ctx context.Context, conn io.Writer, b batch, m *memory) (retired bool, err error) {
	running, finished := h.prepare(b, m), make(chan []result, 1)
	var ticks <-chan time.Time
	if b.Progress {
		ticks = time.Tick(progressInterval)
	}
	go func() { finished <- running.run(ctx, b.Operations) }()
	for {
		var r reply
		select {
		case r.Results = <-finished:
			r.Retire = m.Shared() // A read that was given up may yet overwrite the next batch's data.
		case <-running.succeeded.filled:
		case <-h.logbook.lines.filled:
		case <-ticks:
		}
		if b.Progress {
			r.Done, r.Bytes = running.succeeded.take(), running.copier.Bytes.Load()
		}
		// The batch is awaited even if the client has gone, since it uses the memory.
		if err == nil && ctx.Err() == nil {
			r.Log = h.logbook.lines.take()
			err = writeReply(conn, &r)
		}
		if r.Results != nil {
			return r.Retire, err
		}
	}
}
