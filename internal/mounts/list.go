package mounts

import (
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"
)

// Sources returns what is mounted on each rdmafs mount point.
func Sources() (map[string]string, error) {
	all, err := mountinfo.GetMounts(mountinfo.FSTypeFilter(fsType))
	sources := map[string]string{}
	for _, mount := range all {
		sources[mount.Mountpoint] = mount.Source
	}
	return sources, err
}

// All returns the rdmafs mounts in this process's table that no other covers.
func All() (found []Mount, err error) {
	all, err := mountinfo.GetMounts(nil)
	for _, entry := range all {
		covers := func(other *mountinfo.Info) bool {
			return other.Parent == entry.ID && other.Mountpoint == entry.Mountpoint
		}
		if entry.FSType == fsType && !slices.ContainsFunc(all, covers) {
			found = append(found, mountOf(entry))
		}
	}
	return found, err
}

// DeviceAt returns the mount point and the device of the filesystem, of any type, that holds a canonical path.
func DeviceAt(canonical string) (dir, device string) {
	entry, _ := entryHolding(canonical)
	return entry.Mountpoint, mountOf(entry).Device
}

// SeenBy returns what a process's mount table says of an rdmafs mount, if anything.
func SeenBy(pid int, device string) (dir, source string) {
	for _, entry := range tableOf(fmt.Sprint("/proc/", pid)) {
		if (Mount{Type: fsType, Device: device}).is(entry) {
			return entry.Mountpoint, entry.Source
		}
	}
	return "", ""
}
