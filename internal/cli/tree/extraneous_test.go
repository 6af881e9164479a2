package tree

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/intercept"
	"rdmafs/internal/test/rig"
)

func TestADirectoryThatKeepsChangingIsKnownByAnotherPath(t *testing.T) {
	s := newStage(t, "mkdir -p to/from; touch to/from/f")
	var clock atomic.Int64
	busy := func(ctx context.Context, c *intercept.Call) error {
		err := c.Send(ctx)
		c.Entry.Attr.Ctime = nfs.Time{Seconds: clock.Add(1)}
		return err
	}
	s.onFrom, s.onTo = busy, busy
	s.wantComplaint(s.sync(&Copier{}, "to/from/", "to", SyncOptions{Delete: true}), "lies within")
	s.wantNames("to", "from from/f")
}

func TestAnInterruptedDeletionLocksADirectoryAgain(t *testing.T) {
	s := newStage(t, "mkdir -p from to/old; touch to/old/f; chmod 555 to/old")
	ctx, interrupt := context.WithCancel(t.Context())
	s.onTo = func(ctx context.Context, c *intercept.Call) error { // As on a server, a call fails with its context.
		if err := ctx.Err(); err != nil {
			return err
		}
		err := c.Send(ctx)
		if c.Op == intercept.SetAttr && strings.HasSuffix(string(c.Object), "to/old") {
			interrupt()
		}
		return cmp.Or(err, ctx.Err())
	}
	c := &Copier{}
	s.run(c, func() error { return c.Sync(ctx, s.at(s.from, "from/"), s.at(s.to, "to"), SyncOptions{Delete: true}) })
	interrupt()
	rig.Want(t, "the directory", s.shell("stat -c %a to/old; ls to/old"), "555\nf\n")
}
