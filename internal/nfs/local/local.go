// Package local is this machine's own files as an nfs.Ops, so that one engine copies in every direction.
//
// A handle is a path with the device and inode numbers that it led to. Each operation opens the path without following
// its last name and compares the numbers, so a name that has been swapped for a link gives ESTALE and leads nowhere else.
// Errors are bare errnos. Only what the engine needs is here: the other methods fail with EOPNOTSUPP.
package local

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/refresh"
	"rdmafs/internal/sys/process"
)

// Ops acts as the process does, whatever identity it is given.
type Ops struct {
	root nfs.Entry
	// reading holds the files that are open for reading, whose handles outlive their names.
	reading openFiles
}

// New returns the tree below "/".
func New() (*Ops, error) {
	var stat unix.Stat_t
	err := unix.Stat("/", &stat)
	return &Ops{root: entryOf("/", &stat)}, err
}

// Root implements nfs.Ops.
func (o *Ops) Root() nfs.Entry { return o.root }

// Limits implements nfs.Ops.
func (*Ops) Limits() nfs.Limits {
	return nfs.Limits{MaxRead: nfs.MaxTransfer, MaxWrite: nfs.MaxTransfer, MaxName: nfs.MaxName, MaxFileSize: math.MaxInt64, Xattrs: true}
}

// Delegated implements nfs.Ops.
func (*Ops) Delegated(nfs.Handle) bool { return false }

// Close implements nfs.Ops.
func (*Ops) Close(context.Context) error { return nil }

// StatFS implements nfs.Ops.
func (*Ops) StatFS(context.Context, *nfs.Identity, nfs.Handle) (nfs.Space, error) {
	return nfs.Space{}, syscall.EOPNOTSUPP
}

const numbersSize = 16

func numbersOf(stat *unix.Stat_t) string {
	return string(binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(make([]byte, 0, numbersSize), stat.Dev), stat.Ino))
}

func pathOf(handle nfs.Handle) string { return string(handle[numbersSize:]) }

func pathIn(name nfs.Name) string { return strings.TrimSuffix(pathOf(name.Dir), "/") + "/" + name.Name }

func entryOf(path string, stat *unix.Stat_t) nfs.Entry {
	timeOf := func(t unix.Timespec) nfs.Time { return nfs.Time{Seconds: t.Sec, Nanoseconds: uint32(t.Nsec)} }
	return nfs.Entry{Handle: nfs.Handle(numbersOf(stat) + path), Attr: nfs.Attr{
		Type: nfs.TypeOf(stat.Mode), Mode: nfs.Mode(stat.Mode & nfs.ModeMask), Links: uint32(min(uint64(stat.Nlink), math.MaxUint32)), //nolint:unconvert // Its width differs.
		UID: stat.Uid, GID: stat.Gid, Size: uint64(stat.Size), Used: uint64(stat.Blocks) * unix.S_BLKSIZE,
		Device: nfs.Device{Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}, FSID: nfs.FSID{Minor: stat.Dev}, FileID: stat.Ino,
		Atime: timeOf(stat.Atim), Mtime: timeOf(stat.Mtim), Ctime: timeOf(stat.Ctim),
	}}
}

// open returns a descriptor of the very object that a handle stands for.
func open(handle nfs.Handle, flags int) (fd int, stat unix.Stat_t, err error) {
	if len(handle) <= numbersSize {
		return -1, stat, syscall.ESTALE
	}
	if fd, err = openPath(pathOf(handle), flags|unix.O_NOFOLLOW|unix.O_CLOEXEC); errors.Is(err, syscall.ELOOP) {
		return -1, stat, syscall.ESTALE
	} else if err != nil {
		return -1, stat, err
	}
	if err = unix.Fstat(fd, &stat); err == nil && numbersOf(&stat) != string(handle[:numbersSize]) {
		err = syscall.ESTALE
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, stat, err
}

// openPath is open(2) for a path of any length, which it takes in pieces that the kernel accepts.
func openPath(path string, flags int) (int, error) {
	dir := unix.AT_FDCWD
	for len(path) > nfs.MaxPath {
		end := strings.LastIndexByte(path[:nfs.MaxPath], '/')
		below, err := unix.Openat(dir, path[:end], searching|unix.O_CLOEXEC, 0)
		closeUnlessCwd(dir)
		if err != nil {
			return -1, err
		}
		dir, path = below, path[end+1:]
	}
	defer closeUnlessCwd(dir)
	return unix.Openat(dir, path, flags, 0)
}

func closeUnlessCwd(dir int) {
	if dir != unix.AT_FDCWD {
		_ = unix.Close(dir)
	}
}

func with(handle nfs.Handle, flags int, work func(fd int) error) error {
	fd, _, err := open(handle, flags)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return work(fd)
}

// searching also makes the kernel mount what is automounted there.
const searching = unix.O_PATH | unix.O_DIRECTORY

// GetAttr implements nfs.Ops.
func (o *Ops) GetAttr(_ context.Context, _ *nfs.Identity, object nfs.Handle) (nfs.Attr, error) {
	if stat, found := o.reading.stat(object); found {
		return entryOf("", &stat).Attr, nil
	}
	fd, stat, err := open(object, unix.O_PATH)
	if err == nil {
		err = unix.Close(fd)
	} else if errors.Is(err, syscall.EACCES) {
		stat, err = inspectByName(object, func(string) error { return nil })
	}
	return entryOf("", &stat).Attr, err
}

// Refresh makes the next GetAttr of an object on a mount current. Only a file or a directory that may be read is sure to be.
func (*Ops) Refresh(object nfs.Entry) {
	ask := func(fd int) error { refresh.Attributes(fd); return nil }
	if kind := object.Attr.Type; kind != nfs.Regular && kind != nfs.Directory || with(object.Handle, unix.O_RDONLY|unix.O_NONBLOCK, ask) != nil {
		_ = with(object.Handle, unix.O_PATH, ask) // GetAttr reports what is wrong with it.
	}
}

// inspectByName is for an object that refuses even O_PATH, as a private FIFO does on an rdmafs mount.
// inspect must follow no link and change nothing, since only afterwards is its path known to have led to the object.
func inspectByName(object nfs.Handle, inspect func(path string) error) (stat unix.Stat_t, err error) {
	parent, name := filepath.Split(pathOf(object))
	dir, err := openPath(parent, searching|unix.O_CLOEXEC)
	if err != nil {
		return stat, err
	}
	defer unix.Close(dir)
	inspectErr := inspect(process.DescriptorPath(dir) + "/" + name)
	if err = unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err == nil && numbersOf(&stat) != string(object[:numbersSize]) {
		err = syscall.ESTALE
	}
	return stat, cmp.Or(err, inspectErr)
}

// Stat returns the attributes of what a path leads to. Unlike a walk by handles, it follows the links of /proc to open files.
func Stat(path string) (nfs.Attr, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return entryOf("", &stat).Attr, err
}

// SetAttr implements nfs.Ops.
func (*Ops) SetAttr(_ context.Context, _ *nfs.Identity, object nfs.Handle, change nfs.SetAttr) (nfs.Update, error) {
	return nfs.Update{}, with(object, unix.O_PATH, func(fd int) error { return setAttr(fd, change) })
}

func setAttr(fd int, change nfs.SetAttr) (err error) {
	if change.Size != nil {
		err = unix.Ftruncate(fd, int64(*change.Size))
	}
	if err == nil && (change.UID != nil || change.GID != nil) {
		uid, gid := change.Owners()
		err = unix.Fchownat(fd, "", uid, gid, unix.AT_EMPTY_PATH)
	}
	if err == nil && change.Mode != nil {
		err = unix.Chmod(process.DescriptorPath(fd), uint32(*change.Mode))
	}
	if err == nil && (change.Atime != nil || change.Mtime != nil) {
		err = unix.UtimesNanoAt(unix.AT_FDCWD, process.DescriptorPath(fd), change.Times(), 0)
	}
	return err
}

// Access tells only the rights to read and to write.
func (*Ops) Access(_ context.Context, _ *nfs.Identity, object nfs.Handle) (rights nfs.Access, _ nfs.Update, err error) {
	err = with(object, unix.O_PATH, func(fd int) error {
		for mask, right := range map[uint32]nfs.Access{unix.R_OK: nfs.AccessRead, unix.W_OK: nfs.AccessModify | nfs.AccessExtend} {
			if unix.Access(process.DescriptorPath(fd), mask) == nil {
				rights |= right
			}
		}
		return nil
	})
	return rights, nfs.Update{}, err
}

// ReadLink implements nfs.Ops.
func (*Ops) ReadLink(_ context.Context, _ *nfs.Identity, link nfs.Handle) (target string, err error) {
	err = with(link, unix.O_PATH, func(fd int) error {
		room := make([]byte, nfs.MaxPath)
		n, err := unix.Readlinkat(fd, "", room)
		target = string(room[:max(n, 0)])
		return err
	})
	return target, err
}

// getter is a call of the getxattr family, which first tells the size.
type getter func(path string, room []byte) (int, error)

func (get getter) all(path string) ([]byte, error) {
	n, err := get(path, nil)
	if err != nil || n == 0 {
		return nil, err
	}
	data := make([]byte, n)
	n, err = get(path, data)
	return data[:max(n, 0)], err
}

// value takes a call in both its forms, of which the first follows a link.
func value(object nfs.Handle, get, lget getter) (data []byte, err error) {
	fd, _, err := open(object, unix.O_PATH)
	if errors.Is(err, syscall.EACCES) {
		_, err = inspectByName(object, func(path string) (err error) {
			data, err = lget.all(path)
			return err
		})
		return data, err
	} else if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	return get.all(process.DescriptorPath(fd))
}

// GetXattr implements nfs.Ops.
func (*Ops) GetXattr(_ context.Context, _ *nfs.Identity, object nfs.Handle, name string) ([]byte, error) {
	return value(object,
		func(path string, room []byte) (int, error) { return unix.Getxattr(path, name, room) },
		func(path string, room []byte) (int, error) { return unix.Lgetxattr(path, name, room) })
}

// ListXattrs implements nfs.Ops.
func (*Ops) ListXattrs(_ context.Context, _ *nfs.Identity, object nfs.Handle) ([]string, error) {
	names, err := value(object, unix.Listxattr, unix.Llistxattr)
	return strings.FieldsFunc(string(names), func(r rune) bool { return r == 0 }), err
}

// RemoveXattr implements nfs.Ops.
func (*Ops) RemoveXattr(_ context.Context, _ *nfs.Identity, object nfs.Handle, name string) (nfs.Update, error) {
	return nfs.Update{}, with(object, unix.O_PATH, func(fd int) error { return unix.Removexattr(process.DescriptorPath(fd), name) })
}

// SetXattr creates or replaces, whatever the mode.
func (*Ops) SetXattr(_ context.Context, _ *nfs.Identity, object nfs.Handle, name string, value []byte, _ nfs.XattrMode) (nfs.Update, error) {
	return nfs.Update{}, with(object, unix.O_PATH, func(fd int) error { return unix.Setxattr(process.DescriptorPath(fd), name, value, 0) })
}
