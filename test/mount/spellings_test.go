package mount

import (
	"os"
	"path/filepath"
	"testing"

	"rdmafs/internal/test/rig"
)

func TestUmount(t *testing.T) {
	server := rig.Serve(t)
	unmount(t, "umount", server.Mount(t))
	busy := server.Mount(t)
	rig.Open(t, busy.Dir, os.O_RDONLY)
	unmount(t, "umount -f", busy)
}

// mount -a runs the helper again unless the table spells the source as fstab does.
func TestHelperKnowsItsMountUnderAnotherSpelling(t *testing.T) {
	server, helper := rig.Serve(t), filepath.Join(t.TempDir(), "mount.rdmafs")
	rig.Must(t, os.Symlink(rig.Binary, helper))
	for _, source := range []string{"nfs://127.0.0.1", "nfs://127.0.0.1:" + server.Port + "/", "127.0.0.1://"} {
		m := rig.NewMountPoint(t)
		for range 2 {
			rig.Exec(t, helper, source, m.Dir, "-o", server.Options).Succeed(t)
		}
		rig.Want(t, "the number of mounts", timesMounted(t, m), 1)
		rig.Exec(t, helper, "nfs://127.0.0.1/other", m.Dir, "-o", server.Options).FailInOneLine(t, 32, "already mounted")
	}
}

func TestPathsInsideAMount(t *testing.T) {
	m, proxy := behindProxy(t, rig.Serve(t), "tcp", "lookupcache=none")
	link := filepath.Join(t.TempDir(), "link")
	rig.Shell(t, m.Dir, "mkdir -p a/b; touch a/f; ln -s / out; ln -s $PWD/a/b "+link)
	shows := func(paths ...string) {
		for _, path := range paths {
			rig.WantText(t, rig.Run(t, "stats", path).Succeed(t), " on "+m.Dir+"\n")
		}
	}
	shows(m.Path("a/b")+"/", m.Path("a/f"), link)
	rig.WantText(t, rig.Shell(t, m.Path("a"), rig.Binary+" top . --count 1 --interval 0.01"), "read_MiB/s")
	rig.Run(t, "stats", m.Path("absent")).FailInOneLine(t, 32, "no such file")
	rig.Run(t, "stats", m.Path("out")).FailInOneLine(t, 32, "not an rdmafs mount")
	rig.Run(t, "unmount", m.Path("a")).FailInOneLine(t, 32, "give "+m.Dir+"\n")

	proxy.Down()
	defer proxy.Up(t)
	shows(m.Path("a/b"), link)
}
