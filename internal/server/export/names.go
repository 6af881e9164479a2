package export

import (
	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
)

// checkName is all that stands between a client's name and a system call. dots is the error for "." and "..".
func (o *Object) checkName(name string, dots error) error {
	switch {
	case o.Attr.Type != nfs.Directory:
		return nfs.ErrNotDir
	case name == "." || name == "..":
		return dots
	case !nfs.ValidName(name):
		return nfs.ErrAccess // As knfsd answers.
	default:
		return nil
	}
}

// Lookup finds a name in a directory. The top directory is its own parent.
func (o *Object) Lookup(name string) (nfs.Entry, error) {
	err := o.checkName(name, nil)
	if err != nil {
		return nfs.Entry{}, err
	}
	var found *Object
	switch {
	case name == "." || name == ".." && len(o.path) == 0:
		return o.entry(), nil
	case name == "..":
		found, err = o.export.openPath(o.path[:len(o.path)-1])
	default:
		found, err = o.child(name)
	}
	if err != nil {
		return nfs.Entry{}, err
	}
	defer found.Close()
	return found.entry(), nil
}

// child opens a checked name and tells the index.
func (o *Object) child(name string) (*Object, error) {
	child, err := o.export.openChild(o.fd, name)
	if err == nil {
		o.export.index.saw(child.id, place{o.id.inode, name})
	}
	return child, err
}

// Link gives file another name in the directory o.
func (o *Object) Link(file *Object, name string) (WCC, error) {
	return o.changeDurably(func() error {
		if err := o.checkName(name, nfs.ErrExist); err != nil {
			return err
		}
		if err := o.link(file, name); err != nil {
			return err
		}
		o.export.index.saw(file.id, place{o.id.inode, name})
		_, err := file.stat()
		return err
	})
}

func (o *Object) link(file *Object, name string) error {
	// What is followed is the link in /proc, and never file itself.
	return unix.Linkat(unix.AT_FDCWD, process.DescriptorPath(file.fd), o.fd, name, unix.AT_SYMLINK_FOLLOW)
}

// Remove removes a name from the directory o.
func (o *Object) Remove(name string, isDirectory bool) (WCC, error) {
	flags := 0
	if isDirectory {
		flags = unix.AT_REMOVEDIR
	}
	return o.changeDurably(func() error {
		if err := o.checkName(name, nfs.ErrInval); err != nil {
			return err
		}
		return o.displace(name, func() error { return unix.Unlinkat(o.fd, name, flags) })
	})
}

// displace runs an operation that takes name from its file, and forgets the file if that was its last.
func (o *Object) displace(name string, operation func() error) error {
	victim, err := o.export.openChild(o.fd, name)
	if err != nil {
		return operation()
	}
	defer victim.Close()
	err = operation()
	if after := victim.snapshot(); after != nil && after.Links == 0 {
		o.export.index.destroyed(victim.id)
		o.export.descriptors.forget(victim.id)
	}
	return err
}

// Rename moves a name of the directory o to the directory to.
func (o *Object) Rename(name string, to *Object, newName string) (fromWCC, toWCC WCC, err error) {
	if o.export.readOnly {
		return WCC{After: &o.Attr}, WCC{After: &to.Attr}, nfs.ErrROFS
	}
	unlock := o.export.lockForRename(o.id.stripe(), to.id.stripe())
	fromWCC.Before, toWCC.Before = o.snapshot(), to.snapshot()
	err = o.rename(name, to, newName)
	fromWCC.After, toWCC.After = o.snapshot(), to.snapshot()
	unlock()
	if err == nil {
		err = to.sync()
	}
	if err == nil && o.id != to.id {
		err = o.sync()
	}
	return fromWCC, toWCC, err
}

func (e *Export) lockForRename(a, b int) (unlock func()) {
	first, second := &e.changing[min(a, b)], &e.changing[max(a, b)]
	e.renames.RLock()
	first.Lock()
	if a != b {
		second.Lock()
	}
	return func() {
		if a != b {
			second.Unlock()
		}
		first.Unlock()
		e.renames.RUnlock()
	}
}

func (o *Object) rename(name string, to *Object, newName string) error {
	if err := o.checkName(name, nfs.ErrInval); err != nil {
		return err
	}
	if err := to.checkName(newName, nfs.ErrInval); err != nil {
		return err
	}
	if err := to.displace(newName, func() error { return unix.Renameat(o.fd, name, to.fd, newName) }); err != nil {
		return err
	}
	if moved, err := to.child(newName); err == nil { // Otherwise a search will find it.
		moved.Close()
	}
	return nil
}
