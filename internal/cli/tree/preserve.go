package tree

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

func isOurs(attr *nfs.Attr) bool {
	return int(attr.UID) == os.Geteuid() && int(attr.GID) == os.Getegid()
}

func modeAndTimes(attr *nfs.Attr) nfs.SetAttr {
	change := nfs.SetAttr{Atime: &nfs.SetTime{Time: attr.Atime}, Mtime: &nfs.SetTime{Time: attr.Mtime}}
	if attr.Type != nfs.Symlink {
		change.Mode = new(attr.Mode)
	}
	return change
}

// mayNot reports whether a change was refused for want of a privilege or a feature. cp -a passes over those.
func mayNot(err error) bool {
	return errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EOPNOTSUPP)
}

// keepOwner gives made the owner and the group, or else the group alone. It reports whether it has both.
func (j job) keepOwner(ctx context.Context, want *nfs.Attr, made nfs.Entry) (kept bool, err error) {
	if want.UID == made.Attr.UID && want.GID == made.Attr.GID {
		return true, nil
	}
	if _, err = j.to.Ops.SetAttr(ctx, nil, made.Handle, nfs.SetAttr{UID: &want.UID, GID: &want.GID}); !mayNot(err) {
		return err == nil, err
	}
	if want.UID != made.Attr.UID && want.GID != made.Attr.GID {
		if _, err = j.to.Ops.SetAttr(ctx, nil, made.Handle, nfs.SetAttr{GID: &want.GID}); !mayNot(err) {
			return false, err
		}
	}
	return false, nil
}

func (j job) xattrsOf(ctx context.Context, n *engine.Node) []string {
	if !j.Archive || !j.from.Ops.Limits().Xattrs || !j.to.Ops.Limits().Xattrs {
		return nil
	}
	names, err := j.from.Ops.ListXattrs(ctx, nil, n.Handle)
	if err != nil && !mayNot(err) {
		j.Complain("list the extended attributes of", n.Path(), err)
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return j.to.Remote && !j.to.Ops.Limits().MayHaveXattr(name) || name == "security.selinux" // The destination's policy labels it.
	})
}

// preserve gives made the source's attributes. The mode comes last but for the times: it may forbid the rest, and a change of owner would clear bits of it.
func (j job) preserve(ctx context.Context, n *engine.Node, made nfs.Entry, xattrs []string) error {
	kept, err := j.keepOwner(ctx, &n.Attr, made)
	if err != nil {
		return fmt.Errorf("keeping the owner: %w", err)
	}
	for _, name := range xattrs {
		value, err := j.from.Ops.GetXattr(ctx, nil, n.Handle, name)
		if err == nil {
			_, err = j.to.Ops.SetXattr(ctx, nil, made.Handle, name, value, nfs.XattrEither)
		}
		if err != nil && !mayNot(err) {
			j.Complain("keep "+name+" of", n.Path(), err)
		}
	}
	change := modeAndTimes(&n.Attr)
	if !kept && change.Mode != nil && n.Attr.Type != nfs.Directory {
		*change.Mode &= permissions
	}
	if _, err = j.to.Ops.SetAttr(ctx, nil, made.Handle, change); err != nil && (n.Attr.Type != nfs.Symlink || !mayNot(err)) {
		return fmt.Errorf("keeping the mode and the times: %w", err)
	}
	return nil
}

// inherit gives made what the file that it replaces would have kept, had that been overwritten in place.
func (j job) inherit(ctx context.Context, old, made nfs.Entry) error {
	_, err := j.keepOwner(ctx, &old.Attr, made)
	if err == nil {
		_, err = j.to.Ops.SetAttr(ctx, nil, made.Handle, nfs.SetAttr{Mode: new(old.Attr.Mode & permissions)})
	}
	return err
}
