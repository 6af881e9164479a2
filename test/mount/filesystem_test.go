// Package mount tests the built binary, with real mounts of its own server.
package mount

import (
	"testing"

	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
)

func TestMain(m *testing.M) {
	nfs4server.RunIfAsked()
	rig.Main(m)
}

func TestFilesystem(t *testing.T) {
	for _, protocol := range []string{"rdma", "tcp"} {
		t.Run(protocol, func(t *testing.T) { fscases.Run(t, rig.Serve(t).Over(protocol), 0) })
	}
	t.Run("direct_io", func(t *testing.T) { fscases.Run(t, rig.Serve(t).With("direct_io"), 0) })
	t.Run("tight limits", func(t *testing.T) {
		fscases.Run(t, rig.Serve(t, "--credits", "2").Over("rdma").With("inline=1024,rsize=32K,wsize=12K,cache_size=4M,nordirplus"), 0)
	})
}
