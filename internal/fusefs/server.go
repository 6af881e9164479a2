// Package fusefs mounts a vfs.FS through FUSE. It turns the kernel's requests into calls on that, and knows nothing about NFS.
package fusefs

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/stats"
	"rdmafs/internal/sys/memory"
	"rdmafs/internal/sys/userns"
	"rdmafs/internal/vfs"
)

const (
	// maxRequest is the most that Linux moves in one request by default.
	maxRequest = 1 << 20
	// maxBackground is how many reads ahead and direct transfers the kernel may have outstanding. It may allow a user fewer.
	maxBackground = 1024
)

// Server serves one mount.
type Server struct {
	mount  mounts.Mount
	raw    *filesystem
	device int
	done   chan struct{}
	// stays keeps Unmount from taking the mount out of the tree.
	stays atomic.Bool
}

func newServer(volume vfs.Volume) *Server {
	s := &Server{raw: newFilesystem(volume), done: make(chan struct{})}
	if volume.Settings.Immutable {
		s.raw.writes.shut() // Root can change the kernel's flag without asking the daemon.
	}
	return s
}

// Mount mounts a volume on dir, or takes over the descriptor that dir names, and returns when the mount is usable.
func Mount(volume vfs.Volume, dir string) (*Server, error) {
	if fd, is := mounts.Descriptor(dir); is {
		return mountDescriptor(volume, fd, dir)
	}
	dir, err := mounts.Canonical(dir)
	if err == nil {
		err = volume.Claim()
	}
	if err != nil {
		return nil, err
	}
	device, err := mounts.Attach(volume.Source, dir, volume.Settings, maxRequest)
	if err != nil {
		return nil, err
	}
	s := newServer(volume)
	if err = s.serve(device); err == nil {
		s.mount, err = mounts.Find(dir)
	}
	if err != nil {
		_ = mounts.Detach(dir, mounts.Lazily)
		return nil, fmt.Errorf("starting FUSE on %s: %w", dir, err)
	}
	unmapped := !userns.Users().Complete()
	apart(s.device, func() { s.warmUp(unmapped) })
	s.tune(s.mount)
	return s, nil
}

// serve takes over the device, and answers the kernel's greeting before it returns.
func (s *Server) serve(fd int) error {
	s.device = fd
	device, err := newDevice(fd, s.newDispatcher(fd), s.raw.backlog)
	if err != nil {
		_ = unix.Close(fd)
		return err
	}
	s.raw.kernel, s.raw.readers = &kernel{device: fd, waiters: &s.raw.waiters, spare: memory.SpareFor, bypassed: s.raw.fs.Settings.DirectIO}, newReaders(device)
	greeting, err := device.await()
	for errors.Is(err, errNoRequest) {
		greeting, err = device.await()
	}
	if err != nil {
		device.close()
		return err
	}
	device.answer(greeting)
	go s.raw.returnMemory()
	s.raw.fs.Attach(s.raw.kernel)
	s.raw.readers.relieve()
	go s.raw.busy.KeepNames(s.raw.life.Done())
	go func() {
		<-s.raw.readers.ended
		s.raw.stop()
		s.raw.readers.workers.Wait()
		s.raw.kernel.detach()
		device.close()
		close(s.done)
	}()
	return nil
}

func (s *Server) newDispatcher(fd int) *dispatcher {
	d := &dispatcher{device: fd, raw: s.raw}
	for i := range d.protocols {
		d.protocols[i] = s.newProtocol()
	}
	return d
}

func (s *Server) newProtocol() *gofuse.ProtocolServer {
	return gofuse.NewProtocolServer(s.raw, &gofuse.MountOptions{
		MaxWrite: maxRequest, MaxBackground: maxBackground, CongestionThreshold: maxBackground,
		EnableSymlinkCaching: true,
		// The server clears set-id bits itself, which saves the kernel a request before each write.
		ExtraCapabilities: gofuse.CAP_ASYNC_DIO | gofuse.CAP_DIRECT_IO_ALLOW_MMAP | gofuse.CAP_ATOMIC_O_TRUNC | gofuse.CAP_DONT_MASK |
			gofuse.CAP_HANDLE_KILLPRIV | gofuse.CAP_HANDLE_KILLPRIV_V2 | lockCapabilities(s.raw.fs.Settings),
		DisabledCapabilities: gofuse.CAP_PASSTHROUGH,
		Logger:               log.New(debugWriter{s.raw.fs}, "", 0),
		PanicHandler:         s.raw.recovered,
	})
}

type debugWriter struct{ fs vfs.Volume }

func (w debugWriter) Write(line []byte) (int, error) {
	w.fs.Log.Debugf("fuse: %s", strings.TrimSpace(string(line)))
	return len(line), nil
}

// warmUp does what can be done only once the kernel has finished with the mount. All of it is optional.
func (s *Server) warmUp(unmappedIDs bool) {
	// Go's own poller would block the whole process on the first POLL request, so
	// go-fuse offers this file to get the kernel's one such request over with.
	if fd, err := unix.Open(filepath.Join(s.mount.Dir, ".go-fuse-epoll-hack"), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		_ = unix.Close(fd)
	}
	// Until the kernel has its attributes, the top directory is root's. If a user namespace has no root, nobody may write to it.
	if unmappedIDs {
		_ = unix.Stat(s.mount.Dir, &unix.Stat_t{})
	}
}

func (s *Server) tune(mount mounts.Mount) {
	if s.raw.fs.Settings.AllowOther {
		apart(s.device, func() { s.raw.probeRefusals(mount) })
	}
	// Only real root may raise the kernel's readahead from 128 KiB.
	_ = os.WriteFile("/sys/class/bdi/"+mount.Device+"/read_ahead_kb", fmt.Append(nil, maxRequest>>10), 0)
}

// Done is closed when the filesystem has been unmounted, by anyone, and its last request has ended.
func (s *Server) Done() <-chan struct{} { return s.done }

// Unmount waits until what has been written is safe or ctx ends, takes the mount out of the tree, and stops calling the volume.
func (s *Server) Unmount(ctx context.Context) error {
	defer s.raw.stop()
	defer context.AfterFunc(ctx, s.raw.stop)()
	_ = s.raw.fs.Sync(ctx) // The cache's Close names whatever is lost.
	if s.stays.Load() {
		return nil
	}
	select {
	case <-s.done:
		return nil // Someone else has detached it, and its device number may be another mount's by now.
	default:
		return s.mount.DetachAll()
	}
}

// Mount returns where the filesystem is mounted. For a descriptor, it has no Device until the mount has been found.
func (s *Server) Mount() mounts.Mount {
	if handed := s.raw.handed; handed != nil {
		return handed.mount()
	}
	return s.mount
}

// StayInTree has Unmount leave the mount in place, where it fails every request.
// A program that goes on writing then gets an error, and not the directory beneath.
func (s *Server) StayInTree() { s.stays.Store(true) }

// Busiest returns the processes and files that have taken most of the mount's time.
func (s *Server) Busiest() stats.Busiest { return s.raw.busy.Report() }
