package pnfs_test

import (
	"syscall"
	"testing"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/options"
	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
)

func TestASoftMountGivesUpAtTheMetadataServersFirstTimeout(t *testing.T) {
	write := func(f *fixture) error {
		_, err := f.file.Write(f.Context(), mib, buf.Wrap(content[:unit]), true)
		return err
	}
	stat := func(f *fixture) error {
		_, err := f.export.Ops.GetAttr(f.Context(), nil, f.handle)
		return err
	}
	for name, c := range map[string]struct {
		hasLayout bool
		operation func(*fixture) error
		// next is the call that would follow and wait as long again, and direct how many of those go to a data server.
		next   string
		direct int64
	}{
		"asking for a layout": {false, write, "WRITE", 0},
		"a stable write":      {true, write, "WRITE", 1},
		"a commit":            {true, func(f *fixture) error { _, _, err := f.file.Commit(f.Context()); return err }, "GETATTR", 0},
		"attributes":          {true, stat, "GETATTR", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := nfs4server.NewCluster(t, striped)
			relay := rig.NewProxy(t, cluster.Port)
			f := connect(t, cluster, "softerr,port="+relay.Port)
			if c.hasLayout {
				f.write(mib, content[:unit])
			}
			before := f.calls(c.next)
			relay.SetFilter(func(bool, []byte) bool { return false })
			f.export.SetTimeouts(options.Server{Timeout: time.Second})
			rig.WantError(t, c.operation(f), syscall.ETIMEDOUT)
			rig.Want(t, "the calls of "+c.next, f.calls(c.next)-before, c.direct)

			f.export.SetTimeouts(options.Server{Timeout: time.Minute})
			relay.SetFilter(nil)
			relay.Cut()
			rig.Eventually(t, "the server is back", func() bool { return stat(f) == nil })
			f.store(0, content)
			f.wantContent(content)
		})
	}
}
