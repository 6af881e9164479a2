//go:build interop

package interop

import (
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
