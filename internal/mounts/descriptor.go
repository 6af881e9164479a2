package mounts

import (
	"errors"
	"fmt"
	"os"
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
	return nil
}

// Sighting is a mount in some process's view of the tree.
type Sighting struct {
	Mount
	// Path leads to it from this process, and Proc to a /proc that numbers processes as that one's does.
	Path, Proc string
}

// Candidates returns the mounts that a descriptor of the device may belong to. From Linux 6.16 that is one at most.
func Candidates(fd int) (found []Sighting) {
	device, seen := deviceOf(fd), map[string]bool{}
	ourPIDs, _ := os.Readlink("/proc/self/ns/pid")
	for _, view := range process.Views() {
		proc := "/proc"
		if theirs, _ := os.Readlink(view + "/ns/pid"); theirs != ourPIDs {
			proc = view + "/root/proc"
		}
		for _, entry := range tableOf(view) {
			mount := mountOf(entry)
			// Without the number, a type with a subtype is taken to be some other program's.
			likely := mount.Device == device || device == "" && (mount.Type == "fuse" || mount.Type == fsType)
			if likely && entry.Root == "/" && !seen[mount.Device] {
				seen[mount.Device] = true
				found = append(found, Sighting{mount, view + "/root" + mount.Dir, proc})
			}
		}
	}
	return found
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
