package job

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/rpc"
	"rdmafs/internal/sys/userns"
)

var errForbidden = errors.New("a private namespace is not allowed here")

// namespace says what a keeper gets of its own. The zero value is nothing.
type namespace struct {
	Mounts bool
	// Maker is set if it gets a user namespace too. Whoever may mount needs none, and root would lose its powers in one.
	Maker *rpc.Identity
	// Unbounded are the capabilities that the maker's bounding set lacks. A new user namespace starts with all.
	Unbounded []uintptr
}

func planNamespace() namespace {
	n := namespace{Mounts: true}
	if mounts.MayMount() {
		return n
	}
	n.Maker = userns.Self()
	for capability := uintptr(0); ; capability++ {
		if held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0); err != nil {
			return n
		} else if held == 0 {
			n.Unbounded = append(n.Unbounded, capability)
		}
	}
}

// attributes start a process in the namespace, with the ids that it would have outside.
func (n namespace) attributes() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{}
	if n.Mounts {
		attributes.Cloneflags = unix.CLONE_NEWNS
	}
	if n.Maker != nil {
		same := func(id int) []syscall.SysProcIDMap {
			return []syscall.SysProcIDMap{{ContainerID: id, HostID: id, Size: 1}}
		}
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings, attributes.GidMappings = same(os.Geteuid()), same(os.Getegid())
		attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SETPCAP}
	}
	return attributes
}

// refusals are how sysctls, seccomp, security modules and kernels without namespaces say no.
var refusals = []error{unix.EPERM, unix.EACCES, unix.ENOSPC, unix.EUSERS, unix.EINVAL, unix.ENOSYS}

func (n namespace) forbiddenBy(err error) bool {
	return n.Mounts && slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}

func explainRefusal(err error) string {
	if errors.Is(err, unix.ENOSPC) {
		return "user.max_user_namespaces or user.max_mnt_namespaces is used up, or 0"
	}
	return err.Error()
}

// prepare readies the namespace that this process was started in.
func (n namespace) prepare() error {
	if !n.Mounts {
		return nil
	}
	if n.Maker != nil {
		if err := userns.Carry(n.Maker); err != nil {
			return err
		}
	}
	// As a slave it still gets what the automounter mounts, and does not keep alive what is unmounted outside.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("separating its mounts: %w", err)
	}
	return nil
}

// guard readies a directory of the namespace for a mount, and returns it if it has covered it.
func (n namespace) guard(dir string) (*mounts.Beneath, error) {
	if !n.Mounts {
		return nil, nil
	}
	beneath := mounts.OpenBeneath(dir)
	// If the mount is taken away, the job finds this and not the local disk. It also covers whatever was mounted on dir.
	if err := unix.Mount("rdmafs-guard", dir, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "mode=555"); err != nil {
		beneath.Close()
		return nil, fmt.Errorf("mounting on %s: %w", dir, err)
	}
	return beneath, nil
}

// disarm keeps the capabilities that came with the namespace from the programs that this thread starts.
func (n namespace) disarm() error {
	if n.Maker == nil {
		return nil
	}
	for _, capability := range n.Unbounded {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return err
		}
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // That empties the ambient set too.
	return unix.Capset(&header, &sets[0])
}
