package mountfs

import (
	"context"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/mountfs/attr"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/mountfs/namespace"
	"rdmafs/internal/mountfs/openfile"
	"rdmafs/internal/mountfs/rights"
	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// These are the operations on one object.

// on runs work on the inode that has an ID.
func on[T any](fs *filesystem, id vfs.NodeID, work func(*inode.Inode) (T, error)) (none T, _ error) {
	n, err := fs.mount.Get(id)
	if err != nil {
		return none, err
	}
	return work(n)
}

// ask makes a call about an object whose answer is not cached.
func ask[T any](ctx context.Context, fs *filesystem, id vfs.NodeID, call func(*inode.Inode) (T, error)) (T, error) {
	return on(fs, id, func(n *inode.Inode) (none T, _ error) {
		if err := n.Await(ctx, inode.NeedAttributes); err != nil {
			return none, err
		}
		fs.mount.Calling(ctx)
		answer, err := call(n)
		return answer, n.CheckStale(err)
	})
}

func (fs *filesystem) Path(id vfs.NodeID) string {
	path, _ := on(fs, id, func(n *inode.Inode) (string, error) { return n.Path(), nil })
	return path
}

func (fs *filesystem) GetAttr(ctx context.Context, who *nfs.Identity, id vfs.NodeID) (vfs.Stat, error) {
	return on(fs, id, func(n *inode.Inode) (vfs.Stat, error) { return openfile.Stat(ctx, n, who) })
}

func (fs *filesystem) Refresh(ctx context.Context, who *nfs.Identity, id vfs.NodeID) error {
	_, err := ask(ctx, fs, id, func(n *inode.Inode) (none struct{}, _ error) { return none, n.Revalidate(ctx, who) })
	return err
}

func (fs *filesystem) SetAttr(ctx context.Context, who *nfs.Identity, id vfs.NodeID, change nfs.SetAttr) (vfs.Stat, error) {
	n, err := fs.mount.Get(id)
	// A server lets the owner truncate whatever the mode, because it cannot tell this from ftruncate(2).
	if err == nil && change.Size != nil {
		err = rights.MayWrite(ctx, n, who)
	}
	if err != nil {
		return vfs.Stat{}, err
	}
	stat, err := openfile.SetAttr(ctx, n, who, change, func() (nfs.Update, error) { return fs.mount.Ops.SetAttr(ctx, who, n.Handle, change) })
	// The kernel sends an empty change before a write to a set-id file, and Ganesha allows one only to the owner.
	if change == (nfs.SetAttr{}) && errors.Is(err, syscall.EPERM) {
		return openfile.Stat(ctx, n, who)
	}
	if n.Kind != nfs.Regular && n.OutlivesName(err) {
		return n.LastAttributes(change), nil
	}
	return stat, err
}

func (fs *filesystem) Access(ctx context.Context, who *nfs.Identity, id vfs.NodeID, mask uint32) error {
	n, err := fs.mount.Get(id)
	if err != nil || mask == unix.F_OK {
		return err
	}
	access, err := rights.Of(ctx, n, who)
	if err != nil {
		return err
	}
	return access.Permit(n.Kind, mask)
}

func (fs *filesystem) RightsAtOpen(ctx context.Context, who *nfs.Identity, id vfs.NodeID) (uint32, error) {
	return on(fs, id, func(n *inode.Inode) (granted uint32, _ error) {
		access, err := rights.AtOpen(ctx, n, who)
		for _, right := range []uint32{unix.R_OK, unix.W_OK} {
			if access.Permit(n.Kind, right) == nil {
				granted |= right
			}
		}
		return granted, err
	})
}

func (fs *filesystem) ReadLink(ctx context.Context, who *nfs.Identity, id vfs.NodeID) (string, error) {
	return ask(ctx, fs, id, func(n *inode.Inode) (string, error) { return fs.mount.Ops.ReadLink(ctx, who, n.Handle) })
}

func (fs *filesystem) StatFS(ctx context.Context, who *nfs.Identity, id vfs.NodeID) (nfs.Space, int, error) {
	ops := fs.mount.Ops
	space, err := ask(ctx, fs, id, func(n *inode.Inode) (nfs.Space, error) {
		space, err := ops.StatFS(ctx, who, n.Handle)
		if n.OutlivesName(err) {
			return ops.StatFS(ctx, who, ops.Root().Handle)
		}
		return space, err
	})
	return space, fs.mount.Limits.MaxName, err
}

func (fs *filesystem) Open(ctx context.Context, who *nfs.Identity, id vfs.NodeID, flags int, secondTry bool) (vfs.File, error) {
	return on(fs, id, func(n *inode.Inode) (vfs.File, error) { return asFile(fs.files.Open(ctx, who, n, flags, secondTry)) })
}

// asFile keeps a nil pointer out of the interface.
func asFile(f *openfile.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (fs *filesystem) Borrow(ctx context.Context, id vfs.NodeID) (vfs.File, error) {
	return on(fs, id, func(n *inode.Inode) (vfs.File, error) { return fs.files.Borrow(ctx, n) })
}

func (fs *filesystem) directory(id vfs.NodeID) (*inode.Inode, error) {
	n, err := fs.mount.Get(id)
	if err == nil && n.Dir == nil {
		return nil, syscall.ENOTDIR
	}
	return n, err
}

func (fs *filesystem) OpenDir(ctx context.Context, who *nfs.Identity, id vfs.NodeID) (vfs.Dir, error) {
	dir, err := fs.directory(id)
	if err != nil {
		return nil, err
	}
	return namespace.OpenDir(ctx, dir, who)
}

func (fs *filesystem) BorrowDir(id vfs.NodeID) (vfs.Dir, error) {
	dir, err := fs.directory(id)
	if err != nil {
		return nil, err
	}
	return namespace.BorrowDir(dir), nil
}

// GetXattr caches only POSIX ACLs.
func (fs *filesystem) GetXattr(ctx context.Context, who *nfs.Identity, id vfs.NodeID, name string) ([]byte, error) {
	switch limits := &fs.mount.Limits; {
	case !limits.MayHaveXattr(name): // The kernel asks for security.capability before each write.
		return nil, syscall.EOPNOTSUPP
	case limits.POSIXACLs:
		return on(fs, id, func(n *inode.Inode) ([]byte, error) { return rights.ACL(ctx, n, who, name) })
	}
	return ask(ctx, fs, id, func(n *inode.Inode) ([]byte, error) { return fs.mount.Ops.GetXattr(ctx, who, n.Handle, name) })
}

func (fs *filesystem) ListXattrs(ctx context.Context, who *nfs.Identity, id vfs.NodeID) ([]string, error) {
	if fs.mount.Limits.POSIXACLs {
		return on(fs, id, func(n *inode.Inode) ([]string, error) { return rights.ListACLs(ctx, n, who) })
	}
	return ask(ctx, fs, id, func(n *inode.Inode) ([]string, error) {
		names, err := fs.mount.Ops.ListXattrs(ctx, who, n.Handle)
		if n.OutlivesName(err) {
			return nil, nil
		}
		return names, err
	})
}

func (fs *filesystem) SetXattr(ctx context.Context, who *nfs.Identity, id vfs.NodeID, name string, value []byte, flags int) error {
	mode, valid := map[int]nfs.XattrMode{0: nfs.XattrEither, unix.XATTR_CREATE: nfs.XattrCreate, unix.XATTR_REPLACE: nfs.XattrReplace}[flags]
	if !valid {
		return syscall.EINVAL
	}
	return changeXattr(ctx, fs, who, id, name, value, func(h nfs.Handle) (nfs.Update, error) { return fs.mount.Ops.SetXattr(ctx, who, h, name, value, mode) })
}

func (fs *filesystem) RemoveXattr(ctx context.Context, who *nfs.Identity, id vfs.NodeID, name string) error {
	return changeXattr(ctx, fs, who, id, name, nil, func(h nfs.Handle) (nfs.Update, error) { return fs.mount.Ops.RemoveXattr(ctx, who, h, name) })
}

func changeXattr(ctx context.Context, fs *filesystem, who *nfs.Identity, id vfs.NodeID, name string, value []byte, call func(nfs.Handle) (nfs.Update, error)) error {
	if !fs.mount.Limits.MayHaveXattr(name) { // Programs try anyway, and that must not flush their data.
		return syscall.EOPNOTSUPP
	}
	n, err := fs.mount.Get(id)
	if err != nil {
		return err
	}
	switch mode, isModeChange := rights.AsModeChange(n, name, value); {
	case !isModeChange:
		_, err = openfile.Change(ctx, n, openfile.KeepsData, func() (nfs.Update, error) { return call(n.Handle) })
		n.With(func(s *attr.State) { s.DropRights(false) }) // An ACL can change the rights and leave the mode as it was.
	case mode == nil:
		return nil
	default:
		_, err = fs.SetAttr(ctx, who, id, nfs.SetAttr{Mode: mode})
	}
	n.Kernel.DropAttributes() // It can change the mode too.
	return err
}
