//go:build interop

package interop

import (
	"cmp"
	"fmt"
	"os"
	"syscall"
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
	"rdmafs/test/internal/model"
)

// inMemory exports a new tmpfs from the lab. It is quicker than the lab's disk, can be filled, and takes large extended attributes.
func inMemory(t *testing.T, size string) (path string) {
	path = "/" + rig.Name()
	lab(t, "run", fmt.Sprintf(`set -e; mkdir /srv%s; mount -t tmpfs -o size=%s tmpfs /srv%[1]s
		exportfs -o rw,insecure,no_root_squash,no_subtree_check,fsid=$(cat /proc/sys/kernel/random/uuid) '*:%[1]s'`, path, size))
	t.Cleanup(func() { lab(t, "run", fmt.Sprintf("exportfs -u '*:%s'; umount -l /srv%[1]s; rmdir /srv%[1]s", path)) })
	return path
}

func onBothVersions(t *testing.T, path string, test func(*testing.T, rig.Export, fscases.Feature)) {
	for _, version := range []string{"3", "4.2"} {
		t.Run(version, func(t *testing.T) { test(t, rig.Knfsd(path, version, "rdma"), features(version)) })
	}
}

func TestInteropSemantics(t *testing.T) {
	rig.Shell(t, rig.Repository(), "test/install-packages git rsync sqlite3 python3-venv")
	path := inMemory(t, "64m")
	t.Run("posix", func(t *testing.T) { fscases.RunPOSIX(t, rig.Knfsd(path, "4.2", "tcp"), features("4.2")) })
	t.Run("options", func(t *testing.T) { onBothVersions(t, path, fscases.RunOptions) })
	t.Run("programs", func(t *testing.T) { onBothVersions(t, path, fscases.RunPrograms) })
	t.Run("model", func(t *testing.T) {
		onBothVersions(t, path, func(t *testing.T, export rig.Export, _ fscases.Feature) { model.Check(t, export, 4) })
	})
}

func TestInteropAFullDisk(t *testing.T) {
	onBothVersions(t, inMemory(t, "256k"), func(t *testing.T, export rig.Export, _ fscases.Feature) {
		path, data := export.Mount(t).Path(rig.Name()), rig.Noise(1, 400_000)
		rig.WantError(t, os.WriteFile(path, data, 0o644), syscall.ENOSPC)
		kept, err := os.ReadFile(path)
		rig.Must(t, err)
		rig.WantBytes(t, kept, data[:min(len(kept), 256<<10)])

		file := rig.Open(t, path, os.O_WRONLY|os.O_APPEND)
		_, err = file.Write(data)
		rig.WantError(t, cmp.Or(err, file.Sync()), syscall.ENOSPC)

		rig.WriteFile(t, path, "room again")
		rig.WantFile(t, path, "room again")
		rig.Must(t, os.Truncate(path, 0))
	})
}

// ownDirectory makes a directory of root's, with the file f, in each of the lab's exports.
func ownDirectory(t *testing.T) (name string) {
	name = rig.Name()
	lab(t, "run", fmt.Sprintf(`for d in /srv/{export,squash,readonly}/%s; do
		mkdir -m 1777 $d; printf data >$d/f; (umask 77; echo >$d/secret); echo >$d/common; chmod 666 $d/common; done`, name))
	t.Cleanup(func() { lab(t, "run", "rm -r /srv/*/"+name) })
	return name
}

func TestInteropWhoMayDoWhat(t *testing.T) {
	name := ownDirectory(t)
	t.Run("read-only", func(t *testing.T) {
		onBothVersions(t, "/readonly", func(t *testing.T, export rig.Export, _ fscases.Feature) {
			fscases.WantReadOnly(t, export.Mount(t).Path(name))
		})
	})
	t.Run("root is squashed", func(t *testing.T) {
		onBothVersions(t, "/squash", func(t *testing.T, export rig.Export, _ fscases.Feature) {
			dir := export.Mount(t).Path(name)
			_, err := os.ReadFile(dir + "/secret")
			rig.WantError(t, err, syscall.EACCES)
			rig.WantError(t, os.WriteFile(dir+"/f", nil, 0), syscall.EACCES)
			rig.WantError(t, os.Chmod(dir+"/f", 0o777), syscall.EPERM)
			rig.Want(t, "the owner", rig.Shell(t, dir, "umask 277; echo x >$$; stat -c %u $$"), "65534\n")
			rig.WantError(t, os.Chown(dir+"/common", 1, 1), syscall.EPERM)
		})
	})
	t.Run("a user namespace carries the real ids", func(t *testing.T) {
		onBothVersions(t, "/export", func(t *testing.T, export rig.Export, _ fscases.Feature) {
			const prepare = `mount -t tmpfs none "$0" && mknod -m 666 "$0/fuse" c 10 229 && mount --bind "$0/fuse" /dev/fuse && cd "$0" &&
				exec setpriv --reuid 1500 --regid 1500 --clear-groups unshare -Urm bash -ec "$@"`
			const session = `mkdir mnt; "$0" mount $1 mnt -o $2; trap '"$0" unmount mnt' EXIT
				(cd mnt/$3; echo >$4; stat -c %u:%g $4; echo more >>common; cat f; cat secret 2>&1 || true)`
			made := rig.Name()
			said := rig.Exec(t, "unshare", "-m", "sh", "-c", prepare, rig.PublicDir(t), session, rig.Binary, export.Source, export.Options, name, made)
			rig.Want(t, "the output", said.Succeed(t), "0:0\ndatacat: secret: Permission denied\n")
			rig.Want(t, "the real owner", rig.Shell(t, export.Mount(t).Path(name), "stat -c %u:%g "+made), "1500:1500\n")
		})
	})
}
