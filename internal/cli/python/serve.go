package python

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/sys/socket"
)

const (
	// firstClientLimit ends a helper whose starter has died before it could connect.
	firstClientLimit = 10 * time.Second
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

// greet makes the memory here, since some builds of Python cannot. Were it not sealed, a client that shrank it would end the helper for everyone.
func greet(conn *net.UnixConn) (m *memory, err error) {
	m = &memory{}
	var version uint32
	if err := binary.Read(conn, binary.LittleEndian, &version); err != nil {
		return m, err
	}
	fd, err := unix.MemfdCreate("rdmafs", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return m, err
	}
	defer unix.Close(fd)
	if err = unix.Ftruncate(fd, memorySize); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err == nil {
		m.bytes, err = unix.Mmap(fd, 0, memorySize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err == nil {
		_, _, err = conn.WriteMsgUnix(binary.LittleEndian.AppendUint32(nil, Version), unix.UnixRights(fd), nil)
	}
	if err == nil && version != Version {
		err = fmt.Errorf("it speaks version %d", version)
	}
	return m, err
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
