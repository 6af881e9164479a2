package mounts

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Holding returns the rdmafs mount that a path lies in. If that mount does
// not answer, or refuses this user, the path is taken to lead where it seems to.
func Holding(path string) (Mount, error) {
	resolve := func() (string, error) { return Canonical(path) }
	canonical, err := unlessStuck(resolve)
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
		if mount, found := seemsToHold(path); found {
			return mount, nil
		}
		canonical, err = resolve() // Some other filesystem is slow.
	}
	if err != nil {
		return Mount{}, err
	}
	entry, err := entryHolding(canonical)
	if err != nil {
		return Mount{}, err
	}
	if entry.FSType != fsType {
		return Mount{}, notMounted(path)
	}
	return mountOf(entry), nil
}

// seemsToHold follows a path's symbolic links only until it enters an rdmafs mount.
func seemsToHold(path string) (Mount, bool) {
	const maxLinks = 40 // As in Linux.
	at, rest := "/", filepath.Clean(path)
	if !filepath.IsAbs(path) {
		at, _ = os.Readlink("/proc/self/cwd")
	}
	for links := 0; links <= maxLinks; {
		if entry, _ := entryHolding(filepath.Join(at, rest)); entry.FSType == fsType {
			return mountOf(entry), true
		}
		if rest == "" {
			break
		}
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		target, err := os.Readlink(filepath.Join(at, name))
		if err != nil {
			at = filepath.Join(at, name)
		} else if rest, links = target+"/"+rest, links+1; filepath.IsAbs(target) {
			at = "/"
		}
	}
	return Mount{}, false
}
