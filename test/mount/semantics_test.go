package mount

import (
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
	"rdmafs/test/internal/model"
)

func TestModel(t *testing.T) {
	model.Check(t, rig.Serve(t).Over("rdma").With("rsize=32K,wsize=16K"), 12)
}

func TestMountOptions(t *testing.T) { fscases.RunOptions(t, rig.Serve(t).Over("rdma"), 0) }

func TestPOSIX(t *testing.T) { fscases.RunPOSIX(t, rig.Serve(t).Over("rdma").With("nolock"), 0) }

func TestAReadOnlyExport(t *testing.T) {
	server := rig.Serve(t, "--read-only")
	rig.WriteFile(t, server.Dir+"/f", "data")
	fscases.WantReadOnly(t, server.Mount(t).Dir)
}
