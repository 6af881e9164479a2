package mount

import (
	"testing"

	"rdmafs/internal/rig"
)

// handOver mounts as a container's runtime does, in a user namespace that has no root, and then runs $1 there.
const handOver = `contained() {
		unshare --map-current-user --keep-caps --mount bash -ec 'exec 3<>/dev/fuse
			mount -i -t fuse -o fd=3,rootmode=40000,user_id=$(id -u),group_id=$(id -g) none mnt
			'"$1"
	}
	export -f await fails
	`

func TestADescriptorIsAMountPoint(t *testing.T) {
	rig.WantText(t, userSession(t, handOver+`
		# The program is waiting in its first open before the daemon starts.
		contained 'echo early >mnt/first 3>&- & program=$!
			await grep -q "^State:.[SD]" /proc/$program/status
			"$R" mount $S /dev/fd/3 -f -o $O & daemon=$!
			exec 3>&-; wait $program
			"$R" stats mnt/first | head -1
			exec 4>mnt/open; printf unsent >&4
			kill -TERM $daemon; wait $daemon
			fails touch mnt/late'
		echo "saved: $(cat served/first served/open)"; [ -z "$(ls mnt)" ]

		mkfifo up
		contained 'exec 7<&3 3>&-; "$R" mount $S /dev/fd/7 -o $O,noexec; exec 7>&-; cat mnt/first; echo $$ >up; exec sleep 1000' &
		read -r holder <up; trap "kill $holder; finish" EXIT
		listed | awk '{ print $3, $4 }'
		"$R" mount mnt -o remount,actimeo=1; "$R" top mnt --count 1 --interval 0.01
		daemon=$(pid mnt); "$R" unmount mnt; gone $daemon; [ -z "$(listed)" ]`),
		"/mnt\n", "not connected", "saved: early\nunsent", "ignoring noexec", "fd up", "read_MiB/s")
}

func TestTheDaemonEnforcesReadOnlyOnADescriptor(t *testing.T) {
	rig.WantText(t, userSession(t, handOver+`
		echo data >served/f; mkdir served/d; before=$(ls -lR --full-time served)
		contained '"$R" mount $S /dev/fd/3 -o $O,ro; fails "$R" mount $S /dev/fd/3 -o $O; exec 3>&-; cd mnt; cat f; fails test -w f
			for change in ": >new" ": >>f" ": <>f" ": >f" "truncate -s 0 f" "chmod 600 f" "touch f" "mkdir e" "rmdir d" "rm -f f" \
				"mv f g" "ln f g" "ln -s f g" "mkfifo g"; do
				fails bash -c "$change" 2>&1 | grep -q "Read-only file system" || { echo "allowed: $change"; false; }
			done'
		[ "$before" = "$(ls -lR --full-time served)" ]`), "data", "has had a daemon already")
}

func TestADescriptorMustBeAMountedDevice(t *testing.T) {
	for _, flags := range []string{"", "-f"} {
		for redirection, says := range map[string]string{
			"9>&-": "not an open /dev/fuse", "9</dev/null": "not an open /dev/fuse", "9<>/dev/fuse": "is not mounted",
		} {
			asUser(t, `"$0" mount 127.0.0.1:/ /dev/fd/9 `+flags+" "+redirection).FailInOneLine(t, 32, "/dev/fd/9", says)
		}
	}
}
