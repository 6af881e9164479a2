package export

import (
	"encoding/binary"
	"errors"
	"hash/fnv"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
)

// inode is a file's number and its filesystem. The volume is 0 for the top
// directory's, so that handles outlast a reboot that renumbers the devices.
type inode struct{ volume, number uint64 }

func (i inode) stripe() int { return int(i.number % stripes) }

// objectID is what a handle holds. The generation tells apart the files that have had one inode number.
type objectID struct {
	inode
	generation uint64
}

const handleSize = 24

func (id objectID) handle() nfs.Handle {
	var b [handleSize]byte
	binary.BigEndian.PutUint64(b[0:], id.volume)
	binary.BigEndian.PutUint64(b[8:], id.number)
	binary.BigEndian.PutUint64(b[16:], id.generation)
	return nfs.Handle(b[:])
}

func parseHandle(handle nfs.Handle) (objectID, error) {
	if len(handle) != handleSize {
		return objectID{}, nfs.ErrBadHandle
	}
	b := []byte(handle)
	return objectID{inode{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}, binary.BigEndian.Uint64(b[16:])}, nil
}

// Object is a file of any type, pinned for the length of one call.
type Object struct {
	// Attr is from when the object was opened, or last changed through it.
	Attr nfs.Attr

	export *Export
	id     objectID
	// fd is as a rule opened with O_PATH, which has no effect even on a device or a FIFO.
	fd int
	// path is the names that led to it, if it came from Resolve.
	path []string
}

// WCC is the attributes around a change. Either may be nil.
type WCC struct{ Before, After *nfs.Attr }

// Close unpins the object.
func (o *Object) Close() { closeFD(o.fd) }

func (o *Object) entry() nfs.Entry { return nfs.Entry{Handle: o.id.handle(), Attr: o.Attr} }

const pinFlags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC

// openChild opens one valid name in a directory.
func (e *Export) openChild(dir int, name string) (*Object, error) {
	fd, err := unix.Openat(dir, name, pinFlags, 0)
	if err != nil {
		return nil, err
	}
	return e.adopt(fd)
}

// adopt takes over fd, even if it fails.
func (e *Export) adopt(fd int) (*Object, error) {
	o := &Object{export: e, fd: fd}
	stat, err := o.stat()
	if err == nil {
		o.id.inode = inode{e.volumeOf(unix.Mkdev(stat.Dev_major, stat.Dev_minor)), stat.Ino}
		o.id.generation, err = generationOf(fd, stat.Btime)
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

func (e *Export) volumeOf(device uint64) uint64 { return device ^ e.topDevice }

// atHandleFID asks for a handle that identifies a file but cannot open it, which overlayfs has too (Linux 6.5).
const atHandleFID = 0x200

// generationOf digests the kernel's own handle, which anyone may ask for and which holds the
// inode's generation. The time of birth is second best: two files can be born in one clock tick.
func generationOf(fd int, birth unix.StatxTimestamp) (uint64, error) {
	for _, flags := range [...]int{unix.AT_EMPTY_PATH, unix.AT_EMPTY_PATH | atHandleFID} {
		handle, _, err := unix.NameToHandleAt(fd, "", flags)
		if err == nil {
			digest := fnv.New64a()
			digest.Write(handle.Bytes())
			return digest.Sum64(), nil
		}
		if !isAny(err, unix.EOPNOTSUPP, unix.ENOSYS, unix.EPERM, unix.EINVAL, unix.EOVERFLOW) {
			return 0, err
		}
	}
	return uint64(birth.Sec)<<30 | uint64(birth.Nsec), nil
}

func isAny(err error, errnos ...unix.Errno) bool {
	for _, errno := range errnos {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}

// stat brings Attr up to date.
func (o *Object) stat() (unix.Statx_t, error) {
	var s unix.Statx_t
	o.export.modes.RLock()
	err := unix.Statx(o.fd, "", unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &s)
	o.export.modes.RUnlock()
	if err != nil {
		return s, err
	}
	const blockSize = 512
	o.Attr = nfs.Attr{
		Type: nfs.TypeOf(uint32(s.Mode)), Mode: nfs.Mode(s.Mode & nfs.ModeMask),
		Links: s.Nlink, UID: s.Uid, GID: s.Gid, Size: s.Size, Used: s.Blocks * blockSize,
		Device: nfs.Device{Major: s.Rdev_major, Minor: s.Rdev_minor},
		// Some clients take an fsid of 0 for an absent one.
		FSID:   nfs.FSID{Major: o.export.volumeOf(unix.Mkdev(s.Dev_major, s.Dev_minor)) + 1},
		FileID: s.Ino,
		Atime:  timeOf(s.Atime), Mtime: timeOf(s.Mtime), Ctime: timeOf(s.Ctime),
	}
	return s, nil
}

func timeOf(t unix.StatxTimestamp) nfs.Time { return nfs.Time{Seconds: t.Sec, Nanoseconds: t.Nsec} }

// snapshot returns the present attributes, or nil if they cannot be had.
func (o *Object) snapshot() *nfs.Attr {
	if _, err := o.stat(); err != nil {
		return nil
	}
	return new(o.Attr)
}

// change runs an operation on o that no other call's can overlap. Attr is fresh when it starts.
func (o *Object) change(operation func() error) (WCC, error) {
	if o.export.readOnly {
		return WCC{After: &o.Attr}, nfs.ErrROFS
	}
	lock := &o.export.changing[o.id.stripe()]
	lock.Lock()
	defer lock.Unlock()
	before := o.snapshot()
	err := operation()
	return WCC{Before: before, After: o.snapshot()}, err
}

// changeDurably also syncs: only WRITE may answer before its effect is on stable storage (RFC 1813 §1.6).
func (o *Object) changeDurably(operation func() error) (WCC, error) {
	wcc, err := o.change(operation)
	if err == nil {
		err = o.sync()
	}
	return wcc, err
}
