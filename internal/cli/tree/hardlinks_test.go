package tree

import (
	"context"
	"testing"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/intercept"
	"rdmafs/internal/test/rig"
)

func TestTwoFilesWithOneInodeNumberAreNotLinked(t *testing.T) {
	s := newStage(t, "mkdir from; echo 1 >from/a; echo 22 >from/b; ln from/a from/b .")
	s.onFrom = func(ctx context.Context, c *intercept.Call) error {
		err := c.Send(ctx)
		if c.Entry.Attr.Type == nfs.Regular {
			c.Entry.Attr.FileID = 257
		}
		return err
	}
	s.wantComplaint(s.sync(&Copier{}, "from/", "to", SyncOptions{}), "")
	rig.Want(t, "the copies", s.shell("cat to/a to/b"), "1\n22\n")
}
