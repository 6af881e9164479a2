package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"rdmafs/internal/process"
)

const descriptorPrefix = "/dev/fd/"

// Descriptor returns N for the mount point /dev/fd/N, by which a program that has mounted hands over the device.
func Descriptor(dir string) (fd int, is bool) {
	number, found := strings.CutPrefix(dir, descriptorPrefix)
	n, err := strconv.ParseUint(number, 10, 31)
	return int(n), found && err == nil
}

// DescriptorPath is the reverse of Descriptor.
func DescriptorPath(fd int) string { return fmt.Sprint(descriptorPrefix, fd) }

// CheckDescriptor says why a descriptor cannot be served, if that is so.
func CheckDescriptor(fd int) error {
	const advice = "give a directory, or let a program such as `apptainer --fusemount` mount and pass the descriptor"
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFCHR || info.Rdev != unix.Mkdev(10, 229) {
		return fmt.Errorf("%s is not an open %s: %s", DescriptorPath(fd), devicePath, advice)
	}
	// The device refuses a write until it is mounted, and after that takes an empty one for too short.
	if _, err := unix.Write(fd, nil); errors.Is(err, unix.EPERM) || errors.Is(err, unix.EBADF) {
		return fmt.Errorf("%s is %s, but is not mounted: %s", DescriptorPath(fd), devicePath, advice)
	}
	// The kernel's greeting waits there from the moment of mounting.
	greeting := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	if _, err := unix.Poll(greeting, 0); err == nil && greeting[0].Revents != unix.POLLIN {
		return fmt.Errorf("%s has had a daemon already, or has been unmounted: have it mounted afresh", DescriptorPath(fd))
	}
	return nil
}

// Sighting is a mount in some process's view of the tree.
type Sighting struct {
	Mount
	// Path leads to it from this process, and Proc to a /proc that numbers processes as that one's does.
	Path, Proc string
}

// Candidates returns the mounts that a descriptor of the device may belong to. On a kernel that tells, that is one at most.
func Candidates(fd int) []Sighting {
	device := deviceOf(fd)
	return sightings(func(m Mount) bool {
		// Without the number, a type with a subtype is taken to be some other program's.
		return m.Device == device || device == "" && (m.Type == "fuse" || m.Type == fsType)
	})
}

// Sight returns where the mount is now, since a container's runtime moves it after it has started the daemon.
func (m Mount) Sight() (place Sighting, found bool) {
	if all := sightings(func(other Mount) bool { return other.Device == m.Device && other.Type == m.Type }); len(all) > 0 {
		return all[0], true
	}
	return place, false
}

// sightings has each wanted filesystem once, under its shortest path: a runtime's staging place is longer than the user's choice.
func sightings(wanted func(Mount) bool) (found []Sighting) {
	ourPIDs, _ := os.Readlink("/proc/self/ns/pid")
	for _, view := range process.Views() {
		proc := "/proc"
		if theirs, _ := os.Readlink(view + "/ns/pid"); theirs != ourPIDs {
			proc = view + "/root/proc"
		}
		for _, entry := range tableOf(view) {
			if mount := mountOf(entry); wanted(mount) && entry.Root == "/" {
				found = append(found, Sighting{mount, view + "/root" + mount.Dir, proc})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b Sighting) int { return cmp.Or(cmp.Compare(a.Device, b.Device), len(a.Dir)-len(b.Dir)) })
	return slices.CompactFunc(found, func(a, b Sighting) bool { return a.Device == b.Device })
}

// deviceOf returns the device number of a descriptor's filesystem, if the kernel tells.
func deviceOf(fd int) string {
	info, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", fd))
	_, rest, _ := strings.Cut(string(info), "fuse_connection:")
	const minorBits = 20 // It is in the kernel's own encoding.
	var number uint32
	if _, err := fmt.Sscan(rest, &number); err != nil {
		return ""
	}
	return fmt.Sprintf("%d:%d", number>>minorBits, number&(1<<minorBits-1))
}

// tableOf returns the mount table of the process with this /proc directory, or nothing.
func tableOf(process string) []*mountinfo.Info {
	file, err := os.Open(process + "/mountinfo")
	if err != nil {
		return nil
	}
	defer file.Close()
	all, _ := mountinfo.GetMountsFromReader(file, nil)
	return all
}
