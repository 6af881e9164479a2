package verbs

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"syscall"

	"rdmafs/internal/rdma"
	"rdmafs/internal/rdma/verbs/ibv"
)

// Reasons for an InfiniBand or RoCE reject (enum ib_cm_rej_reason in Linux).
const (
	rejectTimeout        = 4
	rejectUnknownService = 8
	rejectStale          = 10
)

// errStale means that the peer remembers an earlier connection with our queue pair's number, and has now forgotten it.
var errStale = errors.New("stale connection")

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// refusedToPin recognises the kernel's answers to a limit that is exceeded, or zero.
func refusedToPin(err error) bool { return isAny(err, syscall.ENOMEM, syscall.EPERM) }

func kernelDevices() []os.DirEntry {
	entries, _ := os.ReadDir("/sys/class/infiniband") // It is absent without RDMA in the kernel.
	return entries
}

// DeviceNames names the machine's RDMA devices, whether or not this process can use them.
func DeviceNames() (names []string) {
	for _, device := range kernelDevices() {
		names = append(names, device.Name())
	}
	return names
}

// explainNoDevices says why libibverbs lists no device.
func explainNoDevices() error {
	known := kernelDevices()
	if len(known) == 0 {
		return fmt.Errorf("%w: `rdma link` lists none; load the card's driver, or use provider=iwarp or proto=tcp", rdma.ErrNoDevice)
	}
	if _, err := os.Stat("/dev/infiniband"); err != nil {
		return fmt.Errorf("%w: /dev/infiniband is missing; run `modprobe rdma_ucm`, or pass the directory into the container", rdma.ErrNoDevice)
	}
	return fmt.Errorf("%w: libibverbs has no driver for %s; install ibverbs-providers (deb) or libibverbs (rpm)", rdma.ErrNoLibrary, known[0].Name())
}

func explainOpen(what, path string, err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: no permission to open %s; it needs mode 0666, which rdma-core's udev rules set", rdma.ErrNoDevice, path)
	}
	return fmt.Errorf("%w: cannot open %s: %w; see `dmesg` and `ulimit -n`", rdma.ErrNoDevice, what, err)
}

// explainNoChannel says why librdmacm will not start. It reports nearly every cause as ENODEV.
func explainNoChannel(cause error) error {
	const path = "/dev/infiniband/rdma_cm"
	if ports, err := Devices(); len(ports) == 0 {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s is missing; run `modprobe rdma_ucm`, or pass it into the container", rdma.ErrNoDevice, path)
	}
	if err == nil {
		_, err = file.Close(), cause
	}
	return explainOpen(path, path, err)
}

// explainNoRoute covers a host that no usable device reaches.
func explainNoRoute(host netip.Addr) error {
	if _, err := Devices(); err != nil {
		return err
	}
	return fmt.Errorf("%w: none owns the route to %v; use an address on the RDMA network (compare `rdma link` and `ip route get %[2]v`)",
		rdma.ErrNoDevice, host)
}

// explainResolve covers the failure to find a device, a neighbour or a path.
func explainResolve(host netip.Addr, err error) error {
	if isAny(err, syscall.ENODEV, syscall.ENOENT, syscall.EADDRNOTAVAIL, syscall.EINVAL, fs.ErrPermission) {
		return explainNoRoute(host)
	}
	return fmt.Errorf("%w: cannot resolve %v: %w; check the address, `rdma link`, and on InfiniBand the subnet manager", rdma.ErrUnreachable, host, err)
}

// explainConnect covers an errno from connecting, which iWARP takes from TCP.
func explainConnect(peer netip.AddrPort, err error) error {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w at %v; enable RDMA on the server (`rdma=y` in nfs.conf), or check the port", rdma.ErrNoListener, peer)
	case errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("%w by %v; see the server's log, and check that the port is its RDMA port", rdma.ErrRejected, peer)
	case errors.Is(err, syscall.ETIMEDOUT):
		return fmt.Errorf("%w: %v does not answer; check that it has the same kind of RDMA, and the firewall (RoCE uses UDP port 4791)", rdma.ErrTimedOut, peer)
	}
	return fmt.Errorf("%w: connecting to %v: %w; check the address and `rdma link`", rdma.ErrUnreachable, peer, err)
}

// explainEvent covers an event that ends an attempt to connect.
func explainEvent(peer netip.AddrPort, event ibv.Event) error {
	switch {
	case event.Type == ibv.DeviceRemoval:
		return fmt.Errorf("%w: it was removed while connecting to %v", rdma.ErrNoDevice, peer)
	case event.Status < 0 && (event.Type == ibv.AddressError || event.Type == ibv.RouteError):
		return explainResolve(peer.Addr(), syscall.Errno(-event.Status))
	case event.Status < 0:
		return explainConnect(peer, syscall.Errno(-event.Status))
	case event.Type != ibv.Rejected:
		return explainConnect(peer, fmt.Errorf("%v with status %d", event.Type, event.Status))
	case event.Status == rejectUnknownService:
		return explainConnect(peer, syscall.ECONNREFUSED)
	case event.Status == rejectTimeout:
		return explainConnect(peer, syscall.ETIMEDOUT)
	case event.Status == rejectStale:
		return fmt.Errorf("%w by %v: %w; try again", rdma.ErrRejected, peer, errStale)
	}
	return fmt.Errorf("%w by %v with reason %d; see the server's log", rdma.ErrRejected, peer, event.Status)
}

func explainListen(local netip.AddrPort, err error) error {
	switch {
	case isAny(err, syscall.ENODEV, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w: none has the address %v; listen on the address of an interface in `rdma link`", rdma.ErrNoDevice, local.Addr())
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: cannot listen on %v: %w; choose a port above 1023", rdma.ErrNoListener, local, err)
	}
	return fmt.Errorf("%w: cannot listen on %v: %w; choose another port or address", rdma.ErrNoListener, local, err)
}

// explainCompletion covers work that failed.
func explainCompletion(done *ibv.Completion) error {
	kind, hint := rdma.ErrLost, "see `dmesg` on both machines"
	switch done.Status {
	case ibv.Flushed:
		return fmt.Errorf("%w: the peer or the device ended it", rdma.ErrLost)
	case ibv.RetriesExceeded:
		hint = "the peer is down or the fabric drops packets"
	case ibv.ReceiverNotReady:
		hint = "the peer has fewer receives than it granted credits"
	case ibv.LocalLengthError, ibv.RemoteInvalidRequest:
		kind, hint = rdma.ErrProtection, "a message was larger than its receiver allows, or named a bad key"
	case ibv.LocalProtectionError, ibv.LocalAccessError, ibv.BindError, ibv.RemoteAccessError:
		kind, hint = rdma.ErrProtection, "a transfer named memory that is not open to it"
	}
	return fmt.Errorf("%w: %v (vendor code %#x); %s", kind, done.Status, done.VendorError, hint)
}
