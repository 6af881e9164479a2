package tree

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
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

// ownership says what a copy has got of the owner and the group that it should have.
type ownership struct{ user, group bool }

// keepOwner gives made the owner and the group, or else the group alone.
func (j job) keepOwner(ctx context.Context, want *nfs.Attr, made nfs.Entry) (ownership, error) {
	kept := ownership{user: want.UID == made.Attr.UID, group: want.GID == made.Attr.GID}
	if kept.user && kept.group {
		return kept, nil
	}
	if _, err := j.to.Ops.SetAttr(ctx, nil, made.Handle, nfs.SetAttr{UID: &want.UID, GID: &want.GID}); !mayNot(err) {
		return ownership{true, true}, err
	}
	if !kept.user && !kept.group {
		if _, err := j.to.Ops.SetAttr(ctx, nil, made.Handle, nfs.SetAttr{GID: &want.GID}); err == nil {
			kept.group = true
		} else if !mayNot(err) {
			return kept, err
		}
	}
	j.mirror.noteOwnership(want, kept)
	return kept, nil
}

// sourceExtras reads the ACLs of a source, and for -a those of its extended attributes that the destination can hold.
func (j job) sourceExtras(ctx context.Context, n *engine.Node, known *nfs.Xattrs) (extras, error) {
	limits := j.to.Ops.Limits()
	return j.from.extrasOf(ctx, n.Entry, known, func(name string) bool {
		return j.Archive && (!j.to.Remote || limits.MayHaveXattr(name)) && name != "security.selinux" // The destination's policy labels it.
	})
}

// dropsACLs reports whether a copy loses the ACLs that the destination gives it. Like rsync, sync leaves those, unless the source has its own.
func (c *Copier) dropsACLs(source *extras) bool { return c.mirror == nil || len(source.lists) > 0 }

// preserve gives made the source's attributes. hasACL says that it may have one already.
//
// The mode comes after the owner, whose change would clear bits of it, and after the extended attributes, which it may forbid.
// It is narrow until the ACL widens it, so nobody is let in at any moment, even if the ACL is refused.
func (j job) preserve(ctx context.Context, n *engine.Node, made nfs.Entry, kept extras, hasACL bool) error {
	owned, err := j.keepOwner(ctx, &n.Attr, made)
	if err != nil {
		return fmt.Errorf("keeping the owner: %w", err)
	}
	for _, x := range kept.xattrs {
		if _, err := j.to.Ops.SetXattr(ctx, nil, made.Handle, x.name, x.value, nfs.XattrEither); err != nil && !mayNot(err) {
			j.complain("keep "+x.name+" of", n.Path(), err)
		}
	}
	var aclErr error
	if hasACL && j.dropsACLs(&kept) {
		if aclErr = j.to.dropACLs(ctx, made, kept.plain); aclErr != nil {
			kept.withheld |= groupAndOthers
		}
	}
	change := modeAndTimes(&n.Attr)
	if change.Mode != nil {
		*change.Mode &^= kept.withheld
		if (!owned.user || !owned.group) && n.Attr.Type != nfs.Directory {
			*change.Mode &= permissions
		}
	}
	if _, err = j.to.Ops.SetAttr(ctx, nil, made.Handle, change); err != nil && (n.Attr.Type != nfs.Symlink || !mayNot(err)) {
		return fmt.Errorf("keeping the mode and the times: %w", err)
	}
	if aclErr == nil {
		aclErr = j.to.setACLs(ctx, made.Handle, kept.lists)
	}
	if aclErr != nil {
		j.complain("keep the ACL of", n.Path(), fmt.Errorf("%w; its copy has mode %o instead, which lets nobody more in", aclErr, *change.Mode))
	}
	return nil
}

// droppedByWriting are the extended attributes that vouch for a file's data, and so do not outlive it.
var droppedByWriting = []string{"security.capability", "security.ima", "security.evm"}

// replacedExtras checks that a file may be overwritten, and reads what it would keep through that.
func (j job) replacedExtras(ctx context.Context, old nfs.Entry) (had extras, err error) {
	if err = engine.MayWrite(ctx, j.to.Ops, old.Handle); err == nil {
		had, err = j.to.extrasOf(ctx, old, nil, func(name string) bool { return !slices.Contains(droppedByWriting, name) })
	}
	if err != nil {
		return had, fmt.Errorf("the destination exists: %w", err)
	}
	return had, nil
}

func cannotInherit(what string, err error) error {
	return fmt.Errorf("the destination is left as it is, because a copy cannot be given its %s; remove it first: %w", what, err)
}

// inheritXattrs passes over a system attribute that takes a privilege to set.
func (j job) inheritXattrs(ctx context.Context, made nfs.Entry, had []xattr) error {
	for _, x := range had {
		_, err := j.to.Ops.SetXattr(ctx, nil, made.Handle, x.name, x.value, nfs.XattrEither)
		if err != nil && (strings.HasPrefix(x.name, nfs.UserXattrPrefix) || !mayNot(err)) {
			return cannotInherit(strconv.Quote(x.name), err)
		}
	}
	return nil
}

// inherit gives made what the file that it replaces would have kept, had that been overwritten in place.
func (j job) inherit(ctx context.Context, old, made nfs.Entry, had extras) error {
	if err := j.inheritXattrs(ctx, made, had.xattrs); err != nil {
		return err
	}
	owned, err := j.keepOwner(ctx, &old.Attr, made)
	if err != nil {
		return err
	}
	mode := old.Attr.Mode & permissions &^ had.withheld
	if !owned.group {
		if len(had.lists) > 0 {
			return cannotInherit("group, of which its ACL speaks", syscall.EPERM)
		}
		common := mode >> 3 & mode & 0o7 // People have changed places between the group and the others.
		mode = mode&^groupAndOthers | common<<3 | common
	}
	if err := j.to.dropACLs(ctx, made, had.plain); err != nil {
		return cannotInherit("ACL", err)
	}
	if _, err := j.to.Ops.SetAttr(ctx, nil, made.Handle, nfs.SetAttr{Mode: &mode}); err != nil {
		return err
	}
	if err := j.to.setACLs(ctx, made.Handle, had.lists); err != nil {
		return cannotInherit("ACL", err)
	}
	return nil
}
