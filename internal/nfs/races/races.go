// Package races repeats a call that has failed because another client removed its object at the same moment.
// The call then ends as if it had come before or after that removal.
//
// A creation can find its name taken and then gone, or lose its new file before the calls that finish it.
// NFS-Ganesha also answers ESTALE to a lookup, a removal or a rename whose object goes during the call.
// A directory that is gone gives the same errors, so each repeat first checks that the directories are still there.
package races

import (
	"context"
	"errors"
	"syscall"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/intercept"
)

// maxTries ends a race that other clients keep winning.
const maxTries = 256

// Wrap returns an export whose calls are repeated in that way.
func Wrap(export nfs.Ops) nfs.Ops { return intercept.NewOps(export, repeat) }

func repeat(ctx context.Context, c *intercept.Call) error {
	for tries := 1; ; tries++ {
		err := c.Send(ctx)
		if err == nil || tries == maxTries || !mayHaveRaced(c.Op, err) || !exists(ctx, c, c.Name.Dir) || !exists(ctx, c, c.To.Dir) {
			return err
		}
	}
}

func mayHaveRaced(op intercept.Op, err error) bool {
	switch op {
	case intercept.Create:
		return nfs.IsGone(err)
	case intercept.Lookup, intercept.Remove, intercept.Rename:
		return errors.Is(err, syscall.ESTALE)
	default:
		return false
	}
}

// exists is also true of the empty handle, which stands for no directory.
func exists(ctx context.Context, c *intercept.Call, dir nfs.Handle) bool {
	if dir == "" {
		return true
	}
	attr, err := c.Next.GetAttr(ctx, c.Who, dir)
	return err == nil && attr.Links > 0
}
