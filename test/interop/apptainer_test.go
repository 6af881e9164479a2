//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

// TestInteropApptainer has an ordinary user write through each form of --fusemount, and looks at the server's disk afterwards.
func TestInteropApptainer(t *testing.T) {
	rig.NeedRoot(t)
	needPackages(t, "busybox-static")
	installed := strings.TrimSpace(rig.Shell(t, rig.Repository(), "test/install-apptainer"))
	// The installation is bound to where the user can reach it. The image is a directory, with the libraries that rdmafs loads.
	const prepare = `exec 2>&1; cd "$0"; mkdir apptainer dev home image image/{bin,data,dev,etc,proc,sys,tmp,var,var/tmp}
		findmnt -ln -t fuse.rdmafs -o TARGET | xargs -r -d '\n' umount -cil || true
		mount --bind "$1" apptainer; mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229; mount --bind dev/fuse /dev/fuse
		cp "$2" /bin/busybox image/bin; chroot image /bin/busybox --install -s /bin
		cp --parents -L $(ldd "$2" | grep -o '/[^ ]*') image; chown -R 65534:65534 home image
		exec setpriv --reuid 65534 --regid 65534 --clear-groups env HOME="$PWD/home" PATH="$PWD/apptainer/bin:$PATH" bash -ec "${@:3}"`
	// Apptainer splits the value of --fusemount at commas.
	const session = `mkfifo home/go; R=$PWD/image/bin/rdmafs; [[ $1 != container:* ]] || R=rdmafs
		apptainer exec --userns $2 --bind home:/var/tmp --fusemount "$1$R mount $3 -o ${4//,/ -o } /data" image sh -ec "
			echo first >/data/$5; stat -c 'shown as %u' /data/$5
			exec 3>>/data/$5; dd if=/dev/zero bs=1M count=8 >&3 2>/dev/null
			echo >/var/tmp/up; read -r _ </var/tmp/go; echo last >&3" &
		until [ -e home/up ]; do kill -0 $!; sleep 0.05; done
		R=$PWD/image/bin/rdmafs; trap 'echo 1<>home/go' EXIT
		"$R" list | grep ' /data$'; "$R" stats /data
		echo >home/go; wait $!
		while "$R" list | grep -q ' /data$'; do [ $1 = host-daemon: ]; sleep 0.05; done`
	export := rig.Knfsd("/export", "4.2", "rdma")
	for _, c := range []struct{ form, flags string }{
		{"host:", ""}, {"host-daemon:", ""}, {"container:", ""}, {"host:", "--containall"}, {"container:", "--containall"},
	} {
		t.Run(c.form+c.flags, func(t *testing.T) {
			name := rig.Name()
			said := rig.Exec(t, "unshare", "--mount", "bash", "-ec", prepare, rig.PublicDir(t), installed, rig.Binary,
				session, "session", c.form, c.flags, export.Source, export.Options, name).Succeed(t)
			rig.WantText(t, said, "shown as 65534", " fd ", "127.0.0.1:/export on /data\n", "8.0 MiB  "+name, "sh (")
			stored := lab(t, "run", fmt.Sprintf(`f=%s; stat -c '%%u %%s' $f; tr -d '\0' <$f; rm $f`, filepath.Join("/srv/export", name)))
			rig.Want(t, "what the server has", stored, fmt.Sprintf("65534 %d\nfirst\nlast\n", 8<<20+len("first\nlast\n")))
		})
	}
}

// The lab's kernel does not tell which mount a descriptor belongs to, so each daemon has to find its own among several.
func TestInteropDescriptorsOnAnOlderKernel(t *testing.T) {
	output := inLab(t, `export N; mkdir -m 777 /srv/export/$N; `+asTester+`unshare --map-current-user --keep-caps --mount bash -ec '
		mkdir other; exec 3<>/dev/fuse 4<>/dev/fuse
		mount -i -t fuse -o fd=3,rootmode=40000,user_id=1500,group_id=1500 none mnt
		mount -i -t fuse -o fd=4,rootmode=40000,user_id=1500,group_id=1500 none other
		./rdmafs mount 192.0.2.1:/export/$N /dev/fd/3; echo hello >mnt/f
		./rdmafs mount 192.0.2.1:/readonly /dev/fd/4; exec 3>&- 4>&-
		for dir in mnt other; do ./rdmafs stats $dir | sed -n "1s|$N||gp"; ./rdmafs unmount $dir; done'
		cat /srv/export/$N/f`)
	rig.WantText(t, output, ":/export/ on /tmp//mnt\n", ":/readonly on /tmp//other\n", "hello")
}
