package mount

import (
	"path/filepath"
	"testing"

	"rdmafs/internal/rig"
)

func TestRemount(t *testing.T) {
	rig.WantText(t, userSession(t, `
		"$R" mount $S mnt -o $O,softerr,actimeo=3600,logfile=log
		printf 1 >served/f; [ $(stat -c %s mnt/f) = 1 ]; printf 22 >served/f; [ $(stat -c %s mnt/f) = 1 ]
		fails "$R" mount mnt -o remount,actimeo=0,ro,nconnect=2; [ $(stat -c %s mnt/f) = 1 ]
		fails "$R" mount other:/path mnt -o remount; fails "$R" mount served -o remount; fails "$R" mount mnt -o actimeo=0
		"$R" mount mnt -o remount,actimeo=0,rw,proto=rdma; await eval '[ $(stat -c %s mnt/f) = 2 ]'

		fails grep -q 'trace: ' log
		"$R" mount $S mnt -o remount,loglevel=trace; stat mnt/f >/dev/null; grep -q 'trace: ' log

		# A reader that stops halfway leaves behind what was fetched ahead for it.
		"$R" mount $(ids) -o remount,loglevel=error,timeo=100000,retrans=1000,cache_size=4M,actimeo=60
		truncate -s 64M served/big; exec 3<mnt/big; head -c 32M <&3 >/dev/null
		[ $("$R" stats mnt | awk '/memory bytes/ { print $3 }') -le $((4 << 20)) ]; exec 3<&-

		# With the timeouts that it had, this would outlast the test.
		"$R" mount mnt -o remount,timeo=1,retrans=0,actimeo=0
		kill -STOP $server; fails stat mnt/absent; kill -CONT $server`),
		"ro, nconnect=2 cannot be set on a live mount", "cannot make that other:/path", "not an rdmafs mount", "usage: rdmafs mount", "Connection timed out")
}

func TestRemountThroughMount(t *testing.T) {
	rig.NeedRoot(t)
	server, m := rig.Serve(t), rig.NewMountPoint(t)
	const script = `exec 2>&1; cd "$1"; mkdir sbin; ln -s "$0" sbin/mount.rdmafs; ln -s "$0" sbin/mount.fuse.rdmafs
		echo "$2 $1/mnt rdmafs $3,user,_netdev,allow_other,actimeo=60,loglevel=info,logfile=$1/log 0 0" >fstab
		mount --bind sbin /sbin/; mount -T fstab "$1/mnt"; trap '"$0" unmount mnt' EXIT
		mount -T fstab -o remount,actimeo=5 "$1/mnt"
		: >empty; mount -T empty -o remount,timeo=50 "$1/mnt"
		if mount -T fstab -o remount,ro "$1/mnt"; then false; fi`
	said := rig.Exec(t, "unshare", "--mount", "bash", "-ec", script, rig.Binary, filepath.Dir(m.Dir), server.Source, server.Options).Succeed(t)
	rig.WantText(t, said, "rdmafs: ro cannot be set")
	rig.WantText(t, m.Log(), "actimeo=5", "timeo=50")
}
