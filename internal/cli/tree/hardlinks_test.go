package tree

import (
	"context"
	"runtime/debug"
	"testing"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/intercept"
	"rdmafs/internal/test/rig"
)

func TestManyLinkedFilesAreCollectedSooner(t *testing.T) {
	t.Setenv("GOGC", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	var links hardLinks
	for id := range uint64(manyLinked - 1) {
		links.meet(nil, &nfs.Attr{FileID: id, Links: 2})
	}
	rig.Want(t, "the heap's growth before the last file", debug.SetGCPercent(100), 100)
	links.meet(nil, &nfs.Attr{FileID: manyLinked, Links: 2})
	rig.Want(t, "the heap's growth after it", debug.SetGCPercent(100), 50)
}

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
