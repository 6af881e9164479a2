package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Using names the processes, of those that this one may inspect, that keep something at
// or below dir in use. It reads only links and maps, so it sends that filesystem no request.
func Using(dir string) []string {
	return using(" "+dir+"/", func(link string) bool {
		target, _ := os.Readlink(link)
		return strings.HasPrefix(target+"/", dir+"/")
	})
}

// UsingDevice is Using for a filesystem in any namespace, where one path may mean several.
func UsingDevice(device string) []string {
	var major, minor uint32
	if _, err := fmt.Sscanf(device, "%d:%d", &major, &minor); err != nil {
		return nil
	}
	return using(fmt.Sprintf(" %02x:%02x ", major, minor), func(link string) bool {
		var file unix.Statx_t
		return unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, 0, &file) == nil && file.Dev_major == major && file.Dev_minor == minor
	})
}

// using names the processes that have a mapping whose line holds mapped, or a link in /proc that leads there.
func using(mapped string, leadsThere func(link string) bool) (users []string) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if uses(process, mapped, leadsThere) {
			pid, _ := strconv.Atoi(filepath.Base(process))
			users = append(users, Name(pid))
		}
	}
	return users
}

// Name returns a process's command and ID, for a message.
func Name(pid int) string {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return fmt.Sprintf("%s (%d)", strings.TrimSpace(string(command)), pid)
}

func uses(process, mapped string, leadsThere func(link string) bool) bool {
	links := []string{"cwd", "root", "exe"}
	descriptors, _ := os.ReadDir(process + "/fd")
	for _, descriptor := range descriptors {
		links = append(links, "fd/"+descriptor.Name())
	}
	if slices.ContainsFunc(links, func(link string) bool { return leadsThere(process + "/" + link) }) {
		return true
	}
	mappings, _ := os.ReadFile(process + "/maps")
	return strings.Contains(string(mappings), mapped)
}

// MayWorkIn reports whether a directory could be some process's working or root directory. It sends its filesystem no request.
func MayWorkIn(device string, inode uint64) bool {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		for _, link := range []string{"/cwd", "/root"} {
			var dir unix.Statx_t
			err := unix.Statx(unix.AT_FDCWD, process+link, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &dir)
			hidden := errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0
			if hidden || err == nil && dir.Ino == inode && fmt.Sprint(dir.Dev_major, ":", dir.Dev_minor) == device {
				return true
			}
		}
	}
	return false
}
