package mount

import (
	"path/filepath"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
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
		freeze $server; fails stat mnt/absent; kill -CONT $server`),
		"rdmafs: nconnect=2 cannot be set on a live mount", "cannot make that other:/path", "not an rdmafs mount", "usage: rdmafs mount", "Connection timed out")
}

func TestRemountThroughMount(t *testing.T) {
	rig.NeedRoot(t)
	server, m := rig.Serve(t), rig.NewMountPoint(t)
	const script = `exec 2>&1; cd "$1"; mkdir sbin; ln -s "$0" sbin/mount.rdmafs; ln -s "$0" sbin/mount.fuse.rdmafs
		echo "$2 $1/mnt rdmafs $3,user,_netdev,allow_other,actimeo=60,loglevel=info,logfile=$1/log 0 0" >fstab
		mount --bind sbin /sbin/; mount -T fstab "$1/mnt"; trap '"$0" unmount mnt' EXIT
		mount -T fstab -o remount,actimeo=5 "$1/mnt"
		: >empty; mount -T empty -o remount,timeo=50 "$1/mnt"
		if mount -T fstab -o remount,soft "$1/mnt"; then false; fi`
	said := rig.Exec(t, "unshare", "--mount", "bash", "-ec", script, rig.Binary, filepath.Dir(m.Dir), server.Source, server.Options).Succeed(t)
	rig.WantText(t, said, "rdmafs: soft cannot be set")
	rig.WantText(t, m.Log(), "actimeo=5", "timeo=50")
}

// switchReadOnly needs remount, which takes options, and table, the word that the mount table has while the mount is read-only.
const switchReadOnly = `
	shown() { grep -q " $PWD/mnt [^ ]* $1,nosuid,nodev,noexec," /proc/mounts; }
	exec 3>mnt/f 4<mnt/f; printf kept >&3
	fails remount ro,timeo=7; shown rw; printf ' too' >&3; touch mnt/still; exec 3>&-
	remount ro; shown $table; [ "$(cat served/f)" = 'kept too' ]; [ "$(cat <&4)" = 'kept too' ]
	for change in ': >mnt/new' ': >>mnt/f' 'chmod 600 mnt/f' 'rm -f mnt/f' 'mkdir mnt/d'; do
		fails bash -c "$change" 2>&1 | grep -q 'Read-only file system'
	done
	remount ro; "$R" mount mnt -o remount,timeo=9; fails touch mnt/new
	remount rw; shown rw; echo again >mnt/new; cat served/new; remount ro; exec 4<&-; "$R" unmount mnt
	`

func TestRemountReadOnlyWithoutRoot(t *testing.T) {
	const remount = `remount() { "$R" mount mnt -o remount,$1; }; `
	rig.WantText(t, userSession(t, remount+`table=rw; "$R" mount $S mnt -o $O,noexec`+switchReadOnly+`
		"$R" mount $S mnt -o $O,ro,allow_suid; fails remount rw; remount ro; "$R" unmount mnt
		"$R" mount $S mnt -o $O,immutable; fails remount rw; fails remount immutable,rw; "$R" unmount mnt
		"$R" run -o $O,ro $S mnt -- sh -ec '"$R" mount mnt -o remount,rw; touch mnt/inside'; [ -e served/inside ]`),
		"is in use, so it stays writable", "again", "mounted read-only by fusermount3", "rw contradicts immutable", "suid and dev need root")
}

// withHelper installs the helper for the session alone, and defines fstab, which takes the options of the one line.
const withHelper = `export LIBMOUNT_UTAB=$PWD/utab; mkdir sbin; ln -s "$R" sbin/mount.rdmafs; ln -s "$R" sbin/mount.fuse.rdmafs; mount --bind sbin /sbin/
	fstab() { echo "$S $PWD/mnt rdmafs $O,$1 0 0" >fstab; }
	remount() { mount -T fstab -o remount,$1 $PWD/mnt; }
	`

func TestRemountReadOnlyThroughMount(t *testing.T) {
	said := rootSession(t, withHelper+`table=ro
		fstab noexec; mount -T fstab $PWD/mnt`+switchReadOnly+`
		: >fstab; mount -t rdmafs -o $O,noexec $S mnt`+switchReadOnly+`
		fstab ro; mount -T fstab $PWD/mnt; remount rw; touch mnt/writable; "$R" unmount mnt
		fstab immutable; mount -T fstab $PWD/mnt; remount timeo=5; remount ro; mount -t rdmafs -o remount,timeo=6 $S $PWD/mnt
		fails remount rw; fails mount -T fstab -w -o remount $PWD/mnt; : >fstab; fails remount rw; fails touch mnt/never
		mount -i -o remount,rw mnt; fails touch mnt/never`)
	rig.Want(t, "the number of busy mounts", strings.Count(said, "stays writable"), 2)
	rig.Want(t, "the number of refusals", strings.Count(said, "rw contradicts immutable"), 3)
}

// The writer is killed while the server is stopped, so only the daemon has its data.
func TestRemountReadOnlyWaitsForTheServer(t *testing.T) {
	userSession(t, `"$R" mount $S mnt -o $O; mkfifo gate
		(exec >mnt/f; printf a; echo >gate; read -r <gate; printf b; kill -KILL $BASHPID) & read -r <gate
		freeze $server; echo >gate; wait $! || true
		"$R" mount mnt -o remount,ro 2>said & await grep -qs 'waiting for the server' said; fails gone $!
		kill -CONT $server; wait $!; [ $(cat served/f) = ab ]`)
}

func TestSetIDAndDevicesThroughMount(t *testing.T) {
	rig.Want(t, "the restrictions", rootSession(t, withHelper+`exec 2>said
		show() { echo "$(findmnt -no VFS-OPTIONS $PWD/mnt | grep -o 'nosuid\|nodev' | xargs)."; }
		for options in defaults allow_suid allow_dev defaults,allow_suid,allow_dev allow_suid,allow_dev,nosuid user,allow_dev; do
			fstab $options; mount -T fstab $PWD/mnt; remount ro; remount rw; show; "$R" unmount mnt
		done
		fstab allow_suid,allow_dev; mount -T fstab -o nodev $PWD/mnt; show; "$R" unmount mnt
		rm utab; mount -t fuse.rdmafs -o $O,allow_suid,allow_dev $S mnt; : >fstab; remount ro; show; grep -q "nodev overrules allow_dev" said`),
		"nosuid nodev.\nnodev.\nnosuid.\n.\nnosuid.\nnosuid.\nnodev.\n.\n")
}
