package groups

import (
	"context"
	"errors"

	"rdmafs/internal/nfs"
)

// caller makes one user's calls.
type caller struct {
	next nfs.Ops
	who  *nfs.Identity
	// known is nil if all of who's groups fit.
	known *table
}

// concern is what decides the groups of a call.
type concern struct {
	// objects ends at the first empty handle.
	objects [3]nfs.Handle
	// newGroup is the one that the call gives to an object.
	newGroup *uint32
	// reportsRights marks a call that answers a missing group with fewer rights, and need not fail.
	reportsRights bool
}

func about(objects ...nfs.Handle) (c concern) {
	copy(c.objects[:], objects)
	return c
}

func refused(err error) bool { return errors.Is(err, nfs.ErrAccess) || errors.Is(err, nfs.ErrPerm) }

// do makes a call, and makes it again if its groups turn out to have been the wrong ones.
func (c caller) do(ctx context.Context, what concern, call func(as *nfs.Identity) error) error {
	if c.known == nil {
		return call(c.who)
	}
	first, err := c.choose(ctx, what, false)
	if err != nil {
		return err
	}
	err = call(first)
	if !refused(err) && (err != nil || !what.reportsRights) {
		return err
	}
	if second, failure := c.choose(ctx, what, refused(err)); failure == nil && !second.Equal(first) {
		return call(second)
	}
	return err
}

// choose asks the server for the groups that are not known, or with refresh for all.
func (c caller) choose(ctx context.Context, what concern, refresh bool) (*nfs.Identity, error) {
	wanted := make([]uint32, 0, len(what.objects)+1)
	if what.newGroup != nil {
		wanted = append(wanted, *what.newGroup)
	}
	for _, object := range what.objects {
		if object == "" {
			break
		}
		group, known := c.known.get(object)
		if !known || refresh {
			attr, err := c.getAttr(ctx, object)
			if _, answered := errors.AsType[nfs.Status](err); answered {
				continue // The call itself will tell whether that matters.
			} else if err != nil {
				return nil, err
			}
			group = attr.GID
		}
		wanted = append(wanted, group)
	}
	return Choose(c.who, wanted...), nil
}

// getAttr needs no group under mode bits, but may under a version 4 ACL (RFC 8881 §6.2.1.3.1).
func (c caller) getAttr(ctx context.Context, object nfs.Handle) (nfs.Attr, error) {
	as := c.who
	if c.known != nil {
		if group, known := c.known.get(object); known {
			as = Choose(c.who, group)
		}
	}
	attr, err := c.next.GetAttr(ctx, as, object)
	if err == nil {
		c.learn(object, &attr)
	}
	return attr, err
}

// learn takes in what a reply said of an object, if anything.
func (c caller) learn(object nfs.Handle, attr *nfs.Attr) {
	if c.known != nil && object != "" && attr != nil {
		c.known.set(object, attr.GID)
	}
}
