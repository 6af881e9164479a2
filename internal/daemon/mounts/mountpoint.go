package mounts

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/rundir"
)

// CheckMountPoint says what is wrong with dir as a place to mount on.
func CheckMountPoint(dir string) error {
	if mount, err := Find(dir); err == nil && mount.Dead() {
		return nil
	} else if err == nil {
		return fmt.Errorf("%s is already mounted on %s: run `rdmafs unmount %s` first", mount.Source, dir, dir)
	}
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the mount point %s does not exist: create it with `mkdir -p %s`", dir, dir)
	case err != nil:
		canonical, _ := Canonical(dir)
		if under, _ := entryHolding(canonical); canonical != "" && under.Mountpoint == canonical {
			return fmt.Errorf("the mount point cannot be used: %w: %s", err, occupied(under))
		}
		return fmt.Errorf("the mount point cannot be used: %w: choose another directory", err)
	case !info.IsDir():
		return fmt.Errorf("the mount point %s is not a directory: give a directory", dir)
	}
	return nil
}

func occupied(by *mountinfo.Info) string {
	return fmt.Sprintf("%s (%s) is already mounted on %s: choose another directory, or unmount that", by.Source, by.FSType, by.Mountpoint)
}

// Reserve checks a canonical mount point, and keeps this user's other daemons off it
// until release is called. The kernel would let two that race mount on top of each other.
func Reserve(ctx context.Context, dir string) (release func(), err error) {
	home, err := rundir.Own()
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(home, "mounting.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("reserving the mount point: %w", err)
	}
	release = func() { _ = file.Close() }
	// Each directory has a byte of the one file, so none waits for another and no files pile up.
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(crc32.ChecksumIEEE([]byte(dir))), Len: 1}
	for ctx.Err() == nil && errors.Is(unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock), unix.EAGAIN) {
		time.Sleep(5 * time.Millisecond)
	}
	if err = ctx.Err(); err == nil {
		err = CheckMountPoint(dir)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}
