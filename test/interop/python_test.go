//go:build interop

package interop

import (
	"path/filepath"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

func TestInteropPython(t *testing.T) {
	python, memory := strings.TrimSpace(rig.Shell(t, rig.Repository(), "test/install-python")), inMemory(t, "256m")
	source := filepath.Join(rig.Repository(), "python")
	for _, version := range []string{"3", "4.2"} {
		export := rig.Knfsd(memory, version, "rdma")
		said := rig.Exec(t, "env", "PATH="+filepath.Dir(rig.Binary)+":/usr/bin:/bin", "PYTHONPATH="+source, "PYTHONDONTWRITEBYTECODE=1",
			"TEST_SOURCE="+export.Source, "TEST_OPTIONS="+export.Options, python, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", source+"/tests").Succeed(t)
		if t.Log(said); strings.Contains(said, "skipped") {
			t.Error("a test was skipped")
		}
	}
	t.Run("the wheel gives fsspec its scheme", func(t *testing.T) {
		rig.Shell(t, t.TempDir(), "cp -r "+source+" source; "+python+" -m pip -q wheel --no-index --no-deps --no-build-isolation ./source; "+
			"PYTHONPATH=$(echo rdmafs-*-py3-none-any.whl) "+python+` -c 'import fsspec; assert fsspec.get_filesystem_class("nfs").__name__ == "NFSFileSystem"'`)
	})
}
