//go:build interop

package interop

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/nfsclient"
	"rdmafs/test/internal/fscases"
)

func TestInteropKilledChanges(t *testing.T) {
	onBothVersions(t, inMemory(t, "16m"), func(t *testing.T, export rig.Export, features fscases.Feature) {
		fscases.KillDuringChanges(t, export, fmt.Sprint(rig.LabTCP.Port()), features)
	})
}

func TestInteropADefaultACLOverrulesTheUmask(t *testing.T) {
	rig.Shell(t, rig.Repository(), "test/install-packages acl")
	path := inMemory(t, "1m")
	lab(t, "run", "cd /srv"+path+"; mkdir team plain; setfacl -d -m g:4242:rwx team")
	export := rig.Knfsd(path, "4.2", "rdma")
	m := export.Mount(t)
	client, err := nfsclient.Dial(t.Context(), export.Source, export.Options)
	rig.Must(t, err)
	defer client.Close(t.Context())
	defer syscall.Umask(syscall.Umask(0o077))
	for dir, want := range map[string]string{"team": "664 664 664 775 664 775 ", "plain": "600 600 600 700 600 700 "} {
		rig.Shell(t, m.Path(dir), "echo >a; (set -C; echo >b); mkfifo c; mkdir d")
		_, err := client.OpenFile(t.Context(), dir+"/e", os.O_CREATE|os.O_WRONLY, 0o666)
		rig.Must(t, err)
		rig.Must(t, client.Mkdir(t.Context(), dir+"/f", 0o777))
		rig.Want(t, "the modes in "+dir, lab(t, "run", "stat --printf '%a ' /srv"+path+"/"+dir+"/*"), want)
	}
}

func TestInteropOwnersThatANamespaceLacks(t *testing.T) {
	onBothVersions(t, inMemory(t, "1m"), func(t *testing.T, export rig.Export, _ fscases.Feature) {
		outside, name := export.With("noac").Mount(t), rig.Name()
		rig.Shell(t, outside.Dir, fmt.Sprintf("chmod 777 .; mkdir %s; cd %[1]s; chown 1500:4242 .; chmod 2775 .; echo a >f; chown 1500 f", name))
		const session = `cd "$0"; mkdir mnt; "$1" mount "$2" mnt -o "$3"; trap 'cd /; "$1" unmount "$0/mnt"' EXIT
			: >mnt/first$$ # Nothing has looked at the mount point yet.
			cd mnt/$4; sed -i s/a/b/ f; tar -cf - f | tar -xf - --same-owner --transform s/f/g/; cp -p f h`
		for _, unshare := range []string{"unshare -Urm", "unshare -Ucm --keep-caps"} {
			script := openFuse + `exec setpriv --reuid 1500 --regid 1500 --groups 4242 ` + unshare + ` bash -ec "$@"`
			dir := rig.PublicDir(t)
			rig.Exec(t, "unshare", "-m", "sh", "-ec", script, dir, session, rig.PublicDir(t), rig.Binary, export.Source, export.Options, name).Succeed(t)
			rig.Want(t, "the owners after "+unshare, rig.Shell(t, outside.Path(name), "stat -c %u:%g f g h | uniq"), "1500:4242\n")
		}
	})
}

// The lab's kernel is one that takes a refused name away from everyone.
func TestInteropARefusalDisturbsNoOtherUser(t *testing.T) {
	for options, want := range map[string]string{
		"allow_other":                     "Cannot allocate memory\nCannot allocate memory\nPermission denied\n",
		"allow_other,default_permissions": "Permission denied\nPermission denied\nPermission denied\n",
	} {
		said := inLab(t, `./rdmafs mount 127.0.0.1:/export mnt -o proto=tcp,`+options+` 2>/dev/null; home=$PWD/mnt/$N
			mkdir -m 700 $home; mkdir -p $home/work $home/deep/scratch $home/idle; mount -t tmpfs none $home/deep/scratch; touch $home/deep/scratch/f
			cd $home/work
			for name in work deep idle; do `+asTester+` stat $home/$name 2>&1 | sed 's/.*: //'; done
			[ "$(readlink /proc/self/cwd)" = $home/work ] && ls $home/deep/scratch; umount $home/deep/scratch`)
		rig.Want(t, "what happened under "+options, said, want+"f\n")
	}
}

func TestInteropWritersWaitInASmallCgroup(t *testing.T) {
	said := inLab(t, `mkdir cgroups; mount -t cgroup2 none cgroups; echo +memory >cgroups/cgroup.subtree_control
		mkdir cgroups/$N; echo 48M >cgroups/$N/memory.max
		sh -c 'echo $$ >cgroups/'$N'/cgroup.procs; exec ./rdmafs mount 127.0.0.1:`+inMemory(t, "80m")+` mnt -o proto=tcp' 2>&1
		perl -e 'for (1..64) { open $f[$_], ">", "mnt/$_"; syswrite $f[$_], "y" x 1e6 or die } close $f[$_] or die for 1..64'
		du -cb mnt/* | tail -n 1; ./rdmafs unmount mnt; rmdir cgroups/$N || true`)
	rig.WantText(t, said, "cache_size is lowered to 12 MiB", "64000000\ttotal")
}
