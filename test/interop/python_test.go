//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
)

func TestInteropPython(t *testing.T) {
	install := func(kind string) string {
		return strings.TrimSpace(rig.Shell(t, rig.Repository(), "test/install-python "+kind))
	}
	python, memory := install("newest"), inMemory(t, "256m")
	source := filepath.Join(rig.Repository(), "python")
	cluster := nfs4server.NewCluster(t, nfs4server.Layout{Stripes: 2, Unit: 128 << 10})
	onGanesha, _ := ganesha(t)
	onGanesha.Source += "/memory"
	run := func(t *testing.T, python string, export rig.Export, args ...string) string {
		t.Helper()
		command := exec.CommandContext(t.Context(), python, args...)
		command.Dir = filepath.Join(source, "tests")
		command.Env = append(os.Environ(), "PATH="+filepath.Dir(rig.Binary)+":/usr/bin:/bin", "PYTHONPATH="+source, "PYTHONDONTWRITEBYTECODE=1",
			"HYPOTHESIS_STORAGE_DIRECTORY="+t.TempDir(), "TEST_SOURCE="+export.Source, "TEST_OPTIONS="+export.Options)
		said, err := command.CombinedOutput()
		if t.Logf("%s", said); err != nil {
			t.Errorf("Python has failed: %v", err)
		}
		return string(said)
	}
	for _, c := range []struct {
		name, python string
		export       rig.Export
		tests        string
	}{
		{"Linux 3 and the oldest Python and fsspec", install("oldest"), rig.Knfsd(memory, "3", "rdma"), "test_files.py test_streams.py test_batches.py test_named.py"},
		// The generated cases make thousands of files, which the emulated machine is slow at.
		{"Linux 4.2", python, rig.Knfsd(memory, "4.2", "rdma"), "--ignore=test_nothing_is_lost.py --ignore=test_recipes.py"},
		{"the recipes", install("recipes"), rig.Knfsd(memory, "4.2", "rdma"), "test_recipes.py"},
		{"Ganesha", python, onGanesha, "test_files.py test_paths.py test_plans.py test_nothing_is_lost.py"},
		{"Ganesha and the oldest Python and fsspec", install("oldest"), onGanesha, "test_paths.py test_plans.py test_helper.py"},
		{"pNFS", python, cluster.Export, "test_files.py test_streams.py"},
	} {
		t.Run(c.name, func(t *testing.T) {
			said := run(t, c.python, c.export, strings.Fields("-m pytest -q -rs -p no:cacheprovider "+c.tests)...)
			rig.Want(t, "whether a test was skipped", strings.Contains(said, "skipped"), false)
		})
	}
	const prelude = "import os, random, rdmafs; fs = rdmafs.NFSFileSystem(os.environ['TEST_SOURCE'], os.environ['TEST_OPTIONS']); " +
		"count = lambda: fs.stats()['rpc']['calls']; "
	t.Run("an open file reads from the data servers", func(t *testing.T) {
		const size = 4 << 20
		data := fmt.Sprintf("bytes(range(256)) * %d", size/256)
		run(t, python, cluster.Export, "-c", prelude+"fs.pipe('large', "+data+")")
		proxied, served := cluster.Proxied(), cluster.DataServers[1].Served.Load()
		run(t, python, cluster.Export, "-c", prelude+"f = fs.open('large'); assert b''.join(iter(lambda: f.read(4096), b'')) == "+data)
		rig.Want(t, "the bytes through the metadata server", cluster.Proxied()-proxied, 0)
		rig.Want(t, "the bytes from one of two data servers", cluster.DataServers[1].Served.Load()-served, size/2)
		rig.Want(t, "the layouts left once the helper has ended", cluster.Layouts(), 0)
	})
	t.Run("a batch shares its calls", func(t *testing.T) {
		const files = 192
		prelude := prelude + fmt.Sprintf("files = {f'/%s/{i %% 8}/{i}': random.Random(i).randbytes(43 * i) for i in range(%d)}; ", rig.Name(), files)
		run(t, python, onGanesha, "-c", prelude+"[fs.makedirs(os.path.dirname(name), exist_ok=True) for name in list(files)[:8]]; fs.pipe(files)")
		for _, work := range []string{"assert fs.cat_ranges(list(files), None, None) == list(files.values())", "fs.rm(list(files))"} {
			began := time.Now()
			said := run(t, python, onGanesha, "-c", prelude+"before = count(); "+work+"; print(count() - before)")
			calls, _ := strconv.ParseInt(strings.TrimSpace(said), 10, 64)
			// A convoy that is kept waiting may send a few more calls each second.
			limit := files/4 + 4*int64(time.Since(began).Seconds())
			t.Logf("%s: %d calls", work, calls)
			if calls == 0 || calls > limit {
				t.Errorf("want 1 to %d", limit)
			}
		}
	})
	t.Run("the names of a path that has been seen share a call", func(t *testing.T) {
		// Another may renew the lease.
		run(t, python, onGanesha, "-c", prelude+"path = '/"+rig.Name()+"/a/b/c'; fs.makedirs(path); fs.info(path); "+
			"before = count(); fs.info(path); assert count() - before <= 2")
	})
	t.Run("the wheel gives fsspec its schemes", func(t *testing.T) {
		rig.Shell(t, t.TempDir(), "cp -r "+source+" source; "+python+" -m pip -q wheel --no-index --no-deps --no-build-isolation ./source; "+
			"PYTHONPATH=$(echo rdmafs-*-py3-none-any.whl) "+python+` -c 'import fsspec; assert fsspec.get_filesystem_class("nfs").__name__ == "NFSFileSystem" and fsspec.filesystem("rdmafs").protocol == "rdmafs"'`)
	})
}
