// Package mounts attaches FUSE filesystems to the tree, finds them and detaches
// them. It needs no answer from one, because its daemon may be dead or waiting.
package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/process"
)

const (
	subtype = "rdmafs"
	fsType  = "fuse." + subtype
	// deleted follows the path of a bind mount whose directory has been removed.
	deleted = " (deleted)"
)

// ErrNotMounted is wrapped when a directory is not an rdmafs mount.
var ErrNotMounted = errors.New("is not an rdmafs mount")

// Mount is an rdmafs mount, in this process's mount table unless it was found by its Socket.
type Mount struct {
	Dir, Source string
	// Device is "major:minor", which no other filesystem has while this one exists.
	Device string
	// Owner is the user who mounted it.
	Owner uint32
	// Type is not rdmafs's own if another program has mounted.
	Type string
	// ReadOnly and AllowOther are what the kernel has been told.
	ReadOnly, AllowOther bool
	// Socket is where its daemon was found listening. If it is empty, Device and Owner tell.
	Socket string
}

// Canonical returns the path of dir as the mount table would show it.
func Canonical(dir string) (string, error) {
	fd, err := openPath(dir)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	return os.Readlink(process.DescriptorPath(fd))
}

// Resolve follows the links in as much of a path as exists here. The rest may exist later, or in another namespace.
func Resolve(path string) string {
	if canonical, err := Canonical(path); err == nil {
		return canonical
	}
	if path = filepath.Clean(path); path == filepath.Dir(path) {
		return path
	}
	return filepath.Join(Resolve(filepath.Dir(path)), filepath.Base(path))
}

// Within reports whether a path is a directory or lies below it. Both are canonical.
func Within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// openPath follows links without sending the last component's filesystem a request.
func openPath(path string) (int, error) {
	fd, err := unix.Open(filepath.Clean(path), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

// Find returns the rdmafs mount on dir.
func Find(dir string) (Mount, error) {
	canonical, err := Canonical(dir)
	if err != nil {
		return Mount{}, err
	}
	entry, err := entryHolding(canonical)
	switch {
	case err != nil:
		return Mount{}, err
	case entry.FSType != fsType:
		return Mount{}, notMounted(dir)
	case entry.Mountpoint != canonical && entry.Mountpoint+deleted != canonical:
		return Mount{}, fmt.Errorf("%s %w, but lies in one: give %s", dir, ErrNotMounted, entry.Mountpoint)
	}
	return mountOf(entry), nil
}

// unlessStuck gives up on a call that a filesystem keeps waiting, as it does while its server is away.
func unlessStuck[T any](call func() (T, error)) (none T, _ error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-time.After(time.Second):
		return none, errors.New("a filesystem on the way does not answer")
	}
}

// entryHolding returns the innermost and topmost mount, of any type, at or above a canonical path. It is empty if there is none.
func entryHolding(canonical string) (*mountinfo.Info, error) {
	all, err := mountinfo.GetMounts(nil)
	best := &mountinfo.Info{}
	for _, entry := range all {
		holds := strings.HasPrefix(canonical+"/", strings.TrimSuffix(entry.Mountpoint, "/")+"/") ||
			canonical == entry.Mountpoint+deleted && strings.HasSuffix(entry.Root, "//deleted")
		if holds && len(entry.Mountpoint) >= len(best.Mountpoint) {
			best = entry
		}
	}
	return best, err
}

func notMounted(path string) error {
	return fmt.Errorf("%s %w: `rdmafs list` shows those that are", path, ErrNotMounted)
}

func mountOf(entry *mountinfo.Info) Mount {
	mount := Mount{Dir: entry.Mountpoint, Source: entry.Source, Type: entry.FSType, Device: fmt.Sprintf("%d:%d", entry.Major, entry.Minor)}
	settings := strings.Split(entry.VFSOptions, ",")
	mount.ReadOnly = slices.Contains(settings, "ro") || flagsOf(entry)&unix.MS_RDONLY != 0
	mount.AllowOther = slices.Contains(settings, "allow_other")
	for _, setting := range settings {
		if number, found := strings.CutPrefix(setting, "user_id="); found {
			owner, _ := strconv.ParseUint(number, 10, 32)
			mount.Owner = uint32(owner)
		}
	}
	return mount
}
