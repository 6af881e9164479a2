package local

import (
	"context"
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
)

const listingBuffer = 32 << 10

func lookUp(dir int, name nfs.Name) (nfs.Entry, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name.Name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nfs.Entry{}, err
	}
	return entryOf(pathIn(name), &stat), nil
}

// Lookup implements nfs.Ops.
func (*Ops) Lookup(_ context.Context, _ *nfs.Identity, name nfs.Name) (entry nfs.Entry, _ nfs.Update, err error) {
	err = with(name.Dir, searching, func(dir int) (err error) {
		entry, err = lookUp(dir, name)
		return err
	})
	return entry, nfs.Update{}, err
}

// Make leaves the umask to the kernel.
func (*Ops) Make(_ context.Context, _ *nfs.Identity, name nfs.Name, object nfs.NewObject) (entry nfs.Entry, _ nfs.Update, err error) {
	err = with(name.Dir, searching, func(dir int) (err error) {
		switch object.Type {
		case nfs.Directory:
			err = unix.Mkdirat(dir, name.Name, uint32(object.Mode))
		case nfs.Symlink:
			err = unix.Symlinkat(object.Target, dir, name.Name)
		default:
			err = unix.Mknodat(dir, name.Name, object.Type.Bits()|uint32(object.Mode), int(unix.Mkdev(object.Device.Major, object.Device.Minor)))
		}
		if err == nil {
			entry, err = lookUp(dir, name)
		}
		if err == nil && entry.Attr.Type != object.Type {
			return syscall.ESTALE
		}
		return err
	})
	return entry, nfs.Update{}, err
}

// Link implements nfs.Ops.
func (*Ops) Link(_ context.Context, _ *nfs.Identity, object nfs.Handle, name nfs.Name) (nfs.Update, error) {
	return nfs.Update{}, with(object, unix.O_PATH, func(fd int) error {
		return with(name.Dir, searching, func(dir int) error {
			return unix.Linkat(unix.AT_FDCWD, process.DescriptorPath(fd), dir, name.Name, unix.AT_SYMLINK_FOLLOW)
		})
	})
}

// Remove implements nfs.Ops.
func (*Ops) Remove(_ context.Context, _ *nfs.Identity, name nfs.Name, isDirectory bool) (nfs.Update, error) {
	flags := 0
	if isDirectory {
		flags = unix.AT_REMOVEDIR
	}
	return nfs.Update{}, with(name.Dir, searching, func(dir int) error { return unix.Unlinkat(dir, name.Name, flags) })
}

// Rename leaves the handles that led through the old name useless.
func (*Ops) Rename(_ context.Context, _ *nfs.Identity, from, to nfs.Name) (_, _ nfs.Update, _ error) {
	return nfs.Update{}, nfs.Update{}, with(from.Dir, searching, func(fromDir int) error {
		return with(to.Dir, searching, func(toDir int) error { return unix.Renameat(fromDir, from.Name, toDir, to.Name) })
	})
}

// ReadDir gives only names, so that the engine looks them up in parallel. Of the cookies, only a page's last is real.
func (*Ops) ReadDir(_ context.Context, _ *nfs.Identity, dir nfs.Handle, position nfs.Position) (page nfs.Page, err error) {
	err = with(dir, unix.O_RDONLY|unix.O_DIRECTORY, func(fd int) error {
		end, err := unix.Seek(fd, int64(position.Cookie), io.SeekStart)
		var names []string
		// It reads on until the buffer has been filled once, to learn of the end without another open.
		for room, total := make([]byte, listingBuffer), 0; err == nil && !page.Last && (total < listingBuffer/2 || len(names) == 0); {
			var n int
			if n, err = unix.ReadDirent(fd, room); err == nil {
				_, _, names = unix.ParseDirent(room[:n], -1, names)
				total, page.Last = total+n, n == 0
				end, err = unix.Seek(fd, 0, io.SeekCurrent)
			}
		}
		for _, name := range names {
			page.Entries = append(page.Entries, nfs.DirEntry{Name: name, Cookie: nfs.Cookie(end)})
		}
		return err
	})
	return page, err
}

// SyncDir makes the changes to a directory's names durable, as a server does before it answers.
func (*Ops) SyncDir(dir nfs.Handle) error {
	err := with(dir, unix.O_RDONLY|unix.O_DIRECTORY, unix.Fsync)
	if errors.Is(err, syscall.EACCES) { // It may be written and not read.
		unix.Sync()
		return nil
	}
	return exceptUnsupported(err)
}

// IsMountPoint also sees a bind mount, which has its parent's device number. Before Linux 5.8 it is always false.
func (*Ops) IsMountPoint(dir nfs.Handle) bool {
	var stat unix.Statx_t
	err := with(dir, unix.O_PATH, func(fd int) error { return unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &stat) })
	return err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// exceptUnsupported drops the error of an fsync(2) on a filesystem that has none.
func exceptUnsupported(err error) error {
	if errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}
