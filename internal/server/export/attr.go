package export

import (
	"math"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
)

const setID nfs.Mode = unix.S_ISUID | unix.S_ISGID

// checkAttributes refuses what must not be applied to an object of the given type.
func checkAttributes(kind nfs.FileType, change nfs.SetAttr) error {
	if change.Mode != nil && *change.Mode&setID != 0 && kind != nfs.Directory {
		return nfs.ErrPerm
	}
	if change.Size != nil && *change.Size > math.MaxInt64 {
		return nfs.ErrFBig
	}
	return nil
}

// SetAttr changes attributes. If guard is not nil, it must equal the ctime.
func (o *Object) SetAttr(change nfs.SetAttr, guard *nfs.Time) (WCC, error) {
	return o.changeDurably(func() error {
		if guard != nil && *guard != o.Attr.Ctime {
			return nfs.ErrNotSync
		}
		if err := checkAttributes(o.Attr.Type, change); err != nil {
			return err
		}
		return o.apply(change)
	})
}

// apply sets the times last, because a change of size would move them.
func (o *Object) apply(change nfs.SetAttr) error {
	// Opened now, the sync that follows finds it cached even if the new mode forbids opening.
	if d := o.syncable(); d != nil {
		defer o.export.descriptors.release(d)
	}
	if change.UID != nil || change.GID != nil {
		uid, gid := change.Owners()
		if err := unix.Fchownat(o.fd, "", uid, gid, unix.AT_EMPTY_PATH); err != nil {
			return err
		}
	}
	if change.Size != nil {
		if err := o.truncate(*change.Size); err != nil {
			return err
		}
	}
	if change.Mode != nil && o.Attr.Type != nfs.Symlink { // A link's mode means nothing.
		if err := o.chmod(*change.Mode); err != nil {
			return err
		}
	}
	return o.setTimes(change)
}

func (o *Object) setTimes(change nfs.SetAttr) error {
	if change.Atime == nil && change.Mtime == nil {
		return nil
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, process.DescriptorPath(o.fd), change.Times(), 0)
}

func (o *Object) truncate(size uint64) error {
	d, err := o.prepareToWrite()
	if err != nil {
		return err
	}
	defer o.export.descriptors.release(d)
	return unix.Ftruncate(d.fd, int64(size))
}

func (o *Object) chmod(mode nfs.Mode) error {
	o.export.modes.RLock()
	defer o.export.modes.RUnlock()
	return unix.Chmod(process.DescriptorPath(o.fd), uint32(mode))
}

// Access returns those of the wanted rights that the server's user has.
func (o *Object) Access(wanted nfs.Access) nfs.Access {
	const changing = nfs.AccessModify | nfs.AccessExtend | nfs.AccessDelete
	if o.export.readOnly && (o.Attr.Type == nfs.Regular || o.Attr.Type == nfs.Directory) {
		wanted &^= changing
	}
	o.export.modes.RLock()
	defer o.export.modes.RUnlock()
	path := process.DescriptorPath(o.fd)
	allowed := func(rights nfs.Access, mode uint32) nfs.Access {
		if wanted&rights == 0 || unix.Faccessat(unix.AT_FDCWD, path, mode, unix.AT_EACCESS) != nil {
			return 0
		}
		return wanted & rights
	}
	granted := allowed(nfs.AccessRead, unix.R_OK)
	if o.Attr.Type == nfs.Directory {
		return granted | allowed(nfs.AccessLookup, unix.X_OK) | allowed(changing, unix.W_OK|unix.X_OK)
	}
	return granted | allowed(nfs.AccessExecute, unix.X_OK) | allowed(nfs.AccessModify|nfs.AccessExtend, unix.W_OK)
}

// ReadLink returns the target of a symbolic link.
func (o *Object) ReadLink() ([]byte, error) {
	if o.Attr.Type != nfs.Symlink {
		return nil, nfs.ErrInval
	}
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(o.fd, "", target)
	if err != nil {
		return nil, err
	}
	return target[:n], nil
}

// StatFS describes the object's filesystem.
func (o *Object) StatFS() (space nfs.Space, maxName int, err error) {
	var s unix.Statfs_t
	if err := unix.Fstatfs(o.fd, &s); err != nil {
		return nfs.Space{}, 0, err
	}
	unit := uint64(s.Frsize)
	return nfs.Space{
		TotalBytes: s.Blocks * unit, FreeBytes: s.Bfree * unit, AvailableBytes: s.Bavail * unit,
		TotalFiles: s.Files, FreeFiles: s.Ffree,
	}, int(s.Namelen), nil
}
