//go:build interop

package interop

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
)

func TestInteropPython(t *testing.T) {
	python, memory := strings.TrimSpace(rig.Shell(t, rig.Repository(), "test/install-python")), inMemory(t, "256m")
	source := filepath.Join(rig.Repository(), "python")
	cluster := nfs4server.NewCluster(t, nfs4server.Layout{Stripes: 2, Unit: 128 << 10})
	for _, c := range []struct {
		export rig.Export
		tests  string
	}{
		{rig.Knfsd(memory, "3", "rdma"), "/tests/test_files.py"},
		{rig.Knfsd(memory, "4.2", "rdma"), "/tests"},
		{cluster.Export, "/tests/test_files.py"},
	} {
		said, err := exec.CommandContext(t.Context(), "env", "PATH="+filepath.Dir(rig.Binary)+":/usr/bin:/bin", "PYTHONPATH="+source, "PYTHONDONTWRITEBYTECODE=1",
			"TEST_SOURCE="+c.export.Source, "TEST_OPTIONS="+c.export.Options, python, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", source+c.tests).CombinedOutput()
		if t.Logf("%s", said); err != nil || strings.Contains(string(said), "skipped") {
			t.Errorf("a test has failed or was skipped: %v", err)
		}
	}
	rig.Want(t, "whether a pNFS data server was used", cluster.DataServers[1].Served.Load() > 0, true)
	t.Run("the wheel gives fsspec its scheme", func(t *testing.T) {
		rig.Shell(t, t.TempDir(), "cp -r "+source+" source; "+python+" -m pip -q wheel --no-index --no-deps --no-build-isolation ./source; "+
			"PYTHONPATH=$(echo rdmafs-*-py3-none-any.whl) "+python+` -c 'import fsspec; assert fsspec.get_filesystem_class("nfs").__name__ == "NFSFileSystem"'`)
	})
}
