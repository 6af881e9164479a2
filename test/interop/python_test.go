//go:build interop

package interop

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

func TestInteropPython(t *testing.T) {
	python, memory := strings.TrimSpace(rig.Shell(t, rig.Repository(), "test/install-python")), inMemory(t, "256m")
	source := filepath.Join(rig.Repository(), "python")
	for version, tests := range map[string]string{"3": "/tests/test_files.py", "4.2": "/tests"} {
		export := rig.Knfsd(memory, version, "rdma")
		said, err := exec.CommandContext(t.Context(), "env", "PATH="+filepath.Dir(rig.Binary)+":/usr/bin:/bin", "PYTHONPATH="+source, "PYTHONDONTWRITEBYTECODE=1",
			"TEST_SOURCE="+export.Source, "TEST_OPTIONS="+export.Options, python, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", source+tests).CombinedOutput()
		if t.Logf("%s", said); err != nil || strings.Contains(string(said), "skipped") {
			t.Errorf("a test has failed or was skipped: %v", err)
		}
	}
	t.Run("the wheel gives fsspec its scheme", func(t *testing.T) {
		rig.Shell(t, t.TempDir(), "cp -r "+source+" source; "+python+" -m pip -q wheel --no-index --no-deps --no-build-isolation ./source; "+
			"PYTHONPATH=$(echo rdmafs-*-py3-none-any.whl) "+python+` -c 'import fsspec; assert fsspec.get_filesystem_class("nfs").__name__ == "NFSFileSystem"'`)
	})
}
