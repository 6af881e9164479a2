//go:build interop

package interop

import (
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
)

func TestInteropVerbsCheckpointAfterASignal(t *testing.T) {
	const script = `install -d -o tester /srv/export/$N; head -c 5000000 /dev/urandom >part; export parts=$(yes part | head -n 20)
		echo 'trap "sleep 2; cat \$parts >mnt/checkpoint; exit 0" TERM
			ulimit -l; touch started; while :; do sleep 1; done' >train
		tree() { echo $1; for child in $(pgrep -P $1); do tree $child; done; }
		prlimit --memlock=8388608 ` + asTester + `./rdmafs run -o proto=rdma,provider=verbs $A:/export/$N mnt -- sh train 2>&1 & job=$!
		until [ -e started ]; do kill -0 $job; sleep 0.2; done
		kill -TERM $(tree $job) 2>/dev/null || true; wait $job
		cat $parts | cmp - /srv/export/$N/checkpoint
		stat -c '%s bytes of %U' /srv/export/$N/checkpoint; rmdir mnt`
	rig.WantText(t, inLab(t, "A="+devices["rxe"]+"; "+script), "verbs on rxe0", "8192\n", "100000000 bytes of tester")
}

// No account database lists these groups, and the namespace hides them.
func TestInteropRunHasTheRealIdentity(t *testing.T) {
	onBothVersions(t, "", func(t *testing.T, export rig.Export, _ fscases.Feature) {
		path := groupTree(t)
		const session = `run="$0 run -o $2 $1"; mkdir inner
			$run mnt -- sh -c 'cat mnt/a/f; touch mnt/a/outer; ! cat mnt/a/foreign'
			$run mnt -- $run inner -- sh -c 'cat inner/b/g; touch inner/a/inner'`
		rig.Want(t, "what is read", asMember(t, session, rig.Binary, export.Source+path, export.Options).Succeed(t), "a/f\nb/g\n")
		rig.Want(t, "the owners", lab(t, "run", "cd /srv"+path+"/a; stat -c %u:%g outer inner"), "65534:1500\n65534:1500\n")
	})
}

// The three share the usual 8 MiB of locked memory, and none has to make do with smaller transfers.
func TestInteropVerbsRunWithThreeExports(t *testing.T) {
	const script = `install -d -o tester home home/.config/rdmafs /srv/export/$N/{env,data,out}; head -c 20000000 /dev/urandom >/srv/export/$N/data/set
		describe() { printf '%s\n' SOURCE=$A:/export/$N/$1 DIR=$1 OPTIONS=proto=rdma,provider=verbs,$2 >home/.config/rdmafs/$1.conf; }
		describe env immutable; describe data ro,vers=3; describe out nconnect=2
		echo 'cp data/set out/model; ! touch data/new; ../rdmafs list | grep "$PWD/"; ../rdmafs stats out: | grep rsize' >/srv/export/$N/env/train
		cd home; HOME=$PWD prlimit --memlock=8388608 ` + asTester + `../rdmafs run env: data: out: -- sh -e env/train 2>&1
		cmp /srv/export/$N/{data/set,out/model}`
	output := inLab(t, "unset XDG_CONFIG_HOME; A="+devices["rxe"]+"; "+script)
	rig.WantText(t, output, "/data: NFS 3 over rdma", "Read-only", "rsize=1048576", "/out: read 0 B, wrote 19 MiB", "calls over rdma (verbs on rxe0)")
	rig.Want(t, "the mounts over verbs", strings.Count(output, " rdma/verbs "), 3)
}

func TestInteropVerbsWarnOfTCP(t *testing.T) {
	const script = `for options in rdmaport=1 proto=tcp proto=rdma; do echo "$options: $(./rdmafs ls -d -o $options $A:/export 2>&1 >/dev/null)."; done`
	rig.WantText(t, inLab(t, "A="+devices["rxe"]+"; "+script), "over tcp to ", "although this machine has the RDMA device", "not verbs: ", "proto=tcp: .", "proto=rdma: .")
}
