package python

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"rdmafs/internal/cli/tree"
)

const (
	// firstClientLimit ends a helper whose starter has died before it could connect.
	firstClientLimit = 10 * time.Second
	maxMemory        = 1 << 30
)

type helper struct {
	log      *logrus.Logger
	listener *net.UnixListener

	mu      sync.Mutex
	clients int
	// sites has the exports for each list of options.
	sites map[string]*tree.Sites
}

// Serve answers its own user's connections, and returns when the last of them has closed.
func Serve(listener *net.UnixListener, log *logrus.Logger) {
	h := &helper{log: log, listener: listener, sites: map[string]*tree.Sites{}}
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
		if !isOwnUser(conn) {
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

func isOwnUser(conn *net.UnixConn) (own bool) {
	raw, err := conn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		own = err == nil && int(peer.Uid) == os.Geteuid()
	}) == nil && own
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

// memory is what a client shares.
type memory struct {
	bytes []byte
	// exposed says that a read was given up, so that the server may yet write here.
	exposed atomic.Bool
}

// release keeps the addresses of exposed memory, with nothing behind them.
func (m *memory) release() {
	if m.exposed.Load() {
		_, _ = unix.MmapPtr(-1, 0, unsafe.Pointer(&m.bytes[0]), uintptr(len(m.bytes)), unix.PROT_READ|unix.PROT_WRITE,
			unix.MAP_FIXED|unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	} else if m.bytes != nil {
		_ = unix.Munmap(m.bytes)
	}
}

func greet(conn *net.UnixConn) (m *memory, err error) {
	m = &memory{}
	greeting, control := make([]byte, 4), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(greeting, control)
	if err != nil {
		return m, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlSize])
	var fds []int
	if len(messages) > 0 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	for _, fd := range fds {
		defer unix.Close(fd) //nolint:errcheck // Its mapping lasts.
	}
	if err := binary.Write(conn, binary.LittleEndian, uint32(Version)); err != nil || n != len(greeting) || binary.LittleEndian.Uint32(greeting) != Version {
		return m, errors.Join(err, fmt.Errorf("the greeting %x", greeting[:n]))
	}
	if len(fds) > 0 {
		m.bytes, err = mapSealed(fds[0])
	}
	return m, err
}

// mapSealed refuses memory that could shrink, since touching what is cut off would end the helper for everyone.
func mapSealed(fd int) ([]byte, error) {
	var stat unix.Stat_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstat(fd, &stat) != nil || stat.Size > maxMemory {
		return nil, errors.New("the shared memory is not sealed, or is too large")
	}
	return unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

func (h *helper) serve(conn *net.UnixConn) error {
	m, err := greet(conn)
	defer m.release()
	if err != nil {
		return err
	}
	// The socket is read while a batch runs, to learn at once that its client has gone.
	ctx, leave := context.WithCancelCause(context.Background())
	defer leave(nil)
	batches := make(chan batch)
	go func() {
		defer close(batches)
		for {
			b, err := readBatch(conn, len(m.bytes))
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
		if err := writeResults(conn, h.run(ctx, b, m)); err != nil || m.exposed.Load() {
			return err
		}
	}
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
