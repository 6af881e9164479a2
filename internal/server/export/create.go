package export

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
)

// The modes of an object for which the client names none.
const privateFileMode, privateDirectoryMode = 0o600, 0o700

// NewObject describes what Create makes.
type NewObject struct {
	Type nfs.FileType
	Attr nfs.SetAttr
	// Target is a symbolic link's.
	Target string
	// Reuse accepts a regular file that exists, and applies only the size to it.
	Reuse bool
	// Verifier, if set, accepts only the regular file that was created with the same one.
	Verifier *nfs.Verifier
}

// Create makes name in the directory o. It makes no device nodes.
func (o *Object) Create(name string, spec NewObject) (entry nfs.Entry, dir WCC, err error) {
	if spec.Verifier != nil {
		spec.Attr = verifierAsTimes(*spec.Verifier)
	}
	var child *Object
	var existed bool
	dir, err = o.change(func() error {
		if err := o.checkName(name, nfs.ErrExist); err != nil {
			return err
		}
		if err := checkAttributes(spec.Type, spec.Attr); err != nil {
			return err
		}
		var err error
		if spec.Verifier != nil {
			// If this fails, the plain way either works or finds the reason.
			if child, err = o.makeStampedFile(name, spec.Attr); err == nil {
				return nil
			}
		}
		if child, err = o.makeChild(name, spec); err == nil {
			return child.initialize(spec.Attr) // Under the lock, so that a duplicate finds the verifier in place.
		}
		if existed = errors.Is(err, unix.EEXIST) && (spec.Reuse || spec.Verifier != nil); existed {
			child, err = o.child(name)
		}
		return err
	})
	if child != nil {
		defer child.Close()
	}
	if err == nil && existed {
		err = child.reuse(spec)
	}
	if err == nil {
		err = child.sync()
	}
	if err == nil {
		err = o.sync()
	}
	if err != nil {
		return nfs.Entry{}, dir, err
	}
	return child.entry(), dir, nil
}

// verifierAsTimes stores a verifier where it outlasts a restart. 31 bits fit the times of every filesystem.
func verifierAsTimes(verifier nfs.Verifier) nfs.SetAttr {
	return nfs.SetAttr{
		Mtime: &nfs.SetTime{Time: nfs.Time{Seconds: int64(verifier >> 32 & math.MaxInt32)}},
		Atime: &nfs.SetTime{Time: nfs.Time{Seconds: int64(verifier & math.MaxInt32)}},
	}
}

func (o *Object) makeChild(name string, spec NewObject) (*Object, error) {
	mode := uint32(privateFileMode)
	if spec.Attr.Mode != nil {
		mode = uint32(*spec.Attr.Mode)
	} else if spec.Type == nfs.Directory {
		mode = privateDirectoryMode
	}
	var err error
	switch spec.Type {
	case nfs.Regular:
		return o.makeFile(name, mode)
	case nfs.Directory:
		err = unix.Mkdirat(o.fd, name, mode)
	case nfs.Symlink:
		err = unix.Symlinkat(spec.Target, o.fd, name)
	case nfs.FIFO:
		err = unix.Mknodat(o.fd, name, unix.S_IFIFO|mode, 0)
	case nfs.Socket:
		err = unix.Mknodat(o.fd, name, unix.S_IFSOCK|mode, 0)
	default:
		err = nfs.ErrPerm
	}
	if err != nil {
		return nil, err
	}
	child, err := o.child(name)
	if err == nil && child.Attr.Type != spec.Type { // Another program replaced it.
		child.Close()
		return nil, nfs.ErrExist
	}
	return child, err
}

// makeFile keeps the descriptor that created the file, which can write whatever the mode.
func (o *Object) makeFile(name string, mode uint32) (*Object, error) {
	fd, err := unix.Openat(o.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return nil, err
	}
	var child *Object
	pin, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		child, err = o.export.adopt(pin)
	}
	if err != nil {
		closeFD(fd)
		return nil, err
	}
	o.export.index.saw(child.id, place{o.id.inode, name})
	o.export.descriptors.release(o.export.descriptors.add(descriptorKey{child.id, true}, fd))
	return child, nil
}

// makeStampedFile names a file only once it has its times, so that a server which
// is killed leaves no file that the resent call would take for another client's.
func (o *Object) makeStampedFile(name string, times nfs.SetAttr) (*Object, error) {
	fd, err := unix.Openat(o.fd, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, privateFileMode)
	if err != nil {
		return nil, err
	}
	unnamed, err := o.export.adopt(fd)
	if err != nil {
		return nil, err
	}
	defer unnamed.Close() // It is not kept for writing, since inotify would report no name for that.
	if err := unnamed.setTimes(times); err != nil {
		return nil, err
	}
	if err := o.link(unnamed, name); err != nil {
		return nil, err
	}
	child, err := o.child(name)
	if err != nil {
		return nil, err
	}
	if child.id != unnamed.id { // Another program replaced it.
		child.Close()
		return nil, nfs.ErrExist
	}
	// Opened now, it can be written whatever mode the client goes on to set.
	if d, err := child.descriptor(true); err == nil {
		o.export.descriptors.release(d)
	}
	return child, nil
}

// initialize gives a new object its attributes. The client has applied its umask, so any other narrowing of the mode is undone.
func (o *Object) initialize(attr nfs.SetAttr) error {
	if attr.Mode != nil {
		inherited := o.Attr.Mode & unix.S_ISGID
		if attr.Mode = new(*attr.Mode | inherited); *attr.Mode == o.Attr.Mode {
			attr.Mode = nil
		}
	}
	if o.Attr.Type != nfs.Regular {
		attr.Size = nil
	}
	if attr == (nfs.SetAttr{}) {
		return nil
	}
	if err := o.apply(attr); err != nil {
		return err
	}
	_, err := o.stat()
	return err
}

// reuse decides whether an object that was there already will do (RFC 1813 §3.3.8).
func (o *Object) reuse(spec NewObject) (err error) {
	switch {
	case o.Attr.Type != nfs.Regular:
		err = nfs.ErrExist
	case spec.Verifier != nil:
		if o.Attr.Mtime != spec.Attr.Mtime.Time || o.Attr.Atime != spec.Attr.Atime.Time || o.Attr.Size != 0 {
			err = nfs.ErrExist
		}
	case spec.Attr.Size != nil:
		// This is a client's open, not a write through a file that it has open: the mode bits count.
		if o.Access(nfs.AccessModify) == 0 {
			return nfs.ErrAccess
		}
		_, err = o.change(func() error { return o.truncate(*spec.Attr.Size) })
	}
	return err
}
