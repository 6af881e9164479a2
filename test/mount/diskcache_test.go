package mount

import (
	"path/filepath"
	"testing"

	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
	"rdmafs/test/internal/model"
)

func TestDiskCache(t *testing.T) {
	t.Run("3", func(t *testing.T) { fscases.DiskCache(t, rig.Serve(t).Export) })
	t.Run("4.2", func(t *testing.T) { fscases.DiskCache(t, nfs4server.Serve(t).Over("rdma").With("vers=4.2")) })
}

func TestModelWithADiskCache(t *testing.T) {
	model.CheckAcrossRemounts(t, rig.Serve(t).With("cache_dir_size=4M,cache_dir="+filepath.Join(t.TempDir(), "cache")), 3)
}

func TestRefusedDiskCaches(t *testing.T) {
	server, m, foreign := rig.Serve(t), rig.NewMountPoint(t), t.TempDir()
	rig.Shell(t, foreign, "chmod 700 .; echo mine >thesis")
	for options, says := range map[string]string{"cache_dir=" + m.Path("a/b"): "on the mount itself", "cache_dir=" + foreign: "thesis"} {
		rig.Run(t, "mount", server.Source, m.Dir, "-o", server.Options+",loglevel=error,"+options).FailInOneLine(t, 32, says)
	}
	rig.Run(t, "mount", server.Source, m.Dir, "-o", "sec=krb5p,cache_dir="+foreign).FailInOneLine(t, 1, "in the clear")
	rig.Want(t, "what was left", rig.Shell(t, foreign, "ls -A; ls -A "+m.Dir), "thesis\n")
	rig.Run(t, "warm", foreign).FailInOneLine(t, 1, foreign)
	m = server.With("fsc").Mount(t)
	rig.WantText(t, m.Said+m.Log(), "add cache_dir=")
}
