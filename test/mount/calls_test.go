package mount

import (
	"testing"

	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
)

func TestCallsOfCommonOperations(t *testing.T) {
	fscases.PinCalls(t, rig.Serve(t).Export, fscases.Version3Cost)
}

func TestCallsThatAreSaved(t *testing.T) {
	t.Run("3", func(t *testing.T) { fscases.RunShortcuts(t, rig.Serve(t).Export, 0) })
	t.Run("4.2", func(t *testing.T) {
		fscases.RunShortcuts(t, nfs4server.Serve(t).Over("rdma").With("vers=4.2"), fscases.Locks)
	})
}
