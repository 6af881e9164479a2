//go:build interop

package interop

import (
	"fmt"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
)

func TestInteropScatteredReads(t *testing.T) {
	onGanesha, _ := ganesha(t)
	t.Run("knfsd", func(t *testing.T) { fscases.PinScatteredReads(t, rig.Knfsd(inMemory(t, "64m"), "4.2", "rdma")) })
	t.Run("Ganesha", func(t *testing.T) {
		fscases.PinScatteredReads(t, onGanesha.With("vers=3"))
		fscases.RaceSweeps(t, onGanesha.With("vers=4.2"))
	})
}

// shuffledRecords is a shell function that reads so many of a file's records of 16 KiB, and prints their digest.
const shuffledRecords = `records() { perl -MList::Util=shuffle -e 'srand 1; open F, $ARGV[0];
	sysseek(F, $_ << 14, 0), sysread(F, $data, 1 << 14), print $data for (shuffle 0 .. ((-s F) >> 14) - 1)[0 .. $ARGV[1] - 1]' "$@" | cksum; }
`

func TestInteropAFileIsSweptOnlyIntoTheReadersFreeMemory(t *testing.T) {
	memory := inMemory(t, "64m")
	inLab(t, shuffledRecords+fmt.Sprintf(`mkdir cgroups; mount -t cgroup2 none cgroups; echo +memory >cgroups/cgroup.subtree_control; mkdir cgroups/$N
		file=/srv%[1]s/model; head -c 16M /dev/urandom >$file
		./rdmafs mount 127.0.0.1:%[1]s mnt -o proto=tcp
		for step in 24M:0 200M:1; do
			echo ${step%%:*} >cgroups/$N/memory.max
			[[ $(echo $BASHPID >cgroups/$N/cgroup.procs; records mnt/model 300) == $(records $file 300) ]]
			./rdmafs stats mnt | grep "guessed files *${step#*:}$"
			dd if=mnt/model iflag=nocache count=0 status=none
		done
		./rdmafs unmount mnt; rmdir cgroups/$N || true`, memory))
}

// A stopped daemon stands in for a killed one that a store keeps: it holds the connection, and answers nothing.
func TestInteropAForcedUnmountFreesTheCallersOfAStuckDaemon(t *testing.T) {
	said := inLab(t, rig.DefineFreeze+`; mountpoint -q /sys/fs/fuse/connections || mount -t fusectl none /sys/fs/fuse/connections
		./rdmafs mount 127.0.0.1:/export mnt -o proto=tcp; daemon=$(./rdmafs stats mnt | sed -n 's/^Daemon \([0-9]*\):.*/\1/p')
		exec 5<mnt; freeze $daemon; timeout 60 stat /proc/self/fd/5/absent 2>failure & caller=$!
		./rdmafs unmount --force mnt; wait $caller || true; kill -9 $daemon; cat failure`)
	if !strings.Contains(said, "connection abort") && !strings.Contains(said, "not connected") {
		t.Errorf("the caller said %q", said)
	}
}
