package mount

import (
	"testing"

	"rdmafs/internal/test/rig"
)

func TestListReachesMountsInOtherNamespaces(t *testing.T) {
	rig.WantText(t, userSession(t, `
		mkdir job; mkfifo up
		"$R" mount $S mnt -o $O
		# The second job has its own PIDs, and its own directories for sockets.
		unshare -Urm sh -c '"$R" mount $S job -o $O; exec 3>job/f; printf held >&3; echo >up; exec sleep 1000' & holder=$!
		read -r <up; first=$(ids job)
		"$R" stats job/f | head -1; "$R" top job --count 1 --interval 0.01
		unshare -Urm --pid --kill-child --mount-proc sh -c 'mount -t tmpfs none /dev/shm; mount -t tmpfs none /run; mount -t tmpfs none /tmp/rdmafs-65534
			"$R" mount $S job -o $O; echo >up; exec sleep 1000' &
		read -r <up; second=$(ids job | grep -v $first)
		listed | awk '{ print $3, $4 }' | sort | uniq -c
		"$R" list --json | grep -A7 $second
		fails "$R" stats job; fails "$R" unmount job
		daemon=$(pid $second); grep -qa rdmafs /proc/$daemon/cmdline
		"$R" unmount $second; gone $daemon; fails "$R" stats $second

		daemon=$(pid job); freeze $daemon; listed job; kill -CONT $daemon
		fails "$R" unmount job
		"$R" unmount --force job; gone $daemon; echo "saved: $(cat served/f)"
		fails grep "$PWD/job" /proc/$holder/mounts

		kill -KILL $(pid mnt); await eval 'listed | grep dead'
		"$R" unmount $(ids); unmounted mnt; [ -z "$(listed)" ]`),
		"/job\n", "read_MiB/s", "1 ordinary up", "2 private up", `"kind": "private"`, `"build": "rdmafs `,
		"2 mounts are on", "no mount has the id", "silent  127.0.0.1:/", "is in use by sleep (", "saved: held")
}

func TestStatsAndTopNameTheBusiest(t *testing.T) {
	rig.WantText(t, userSession(t, `
		"$R" mount $S mnt -o $O
		cp "$(command -v bash)" $'sh\e[1m'
		./$'sh\e[1m' -c 'exec 3>"$0"; while echo data >&3; do :; done' $'mnt/log\e[2J' & writer=$!
		await eval '"$R" top mnt --count 1 --interval 0.05 | grep -F "($writer) log"'
		kill $writer; wait $writer || true
		"$R" stats mnt >report; grep -A2 Busiest report | sed "s/($writer)/(PID)/"
		grep -qF "Daemon $(pid mnt): $("$R" --version)" report
		"$R" stats --json mnt >>report; fails grep -q $'\e' report`),
		`1/1 sh\x1b[1m (`, `) log\x1b[2J`, "Busiest processes", `sh\x1b[1m (PID)`, "Busiest files")
}
