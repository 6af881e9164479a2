package mount

import (
	"regexp"
	"strings"
	"testing"

	"rdmafs/internal/rig"
)

func TestAutoUnmount(t *testing.T) {
	userSession(t, `
		check() {
			"$R" mount $S mnt -o $O,auto_unmount,suid,dev; grep -q "$PWD/mnt .*nosuid,nodev" /proc/mounts
			daemon=$(pid mnt); watcher=$(cat /proc/$daemon/task/*/children)
			exec 3>mnt/f; kill -TERM $watcher; kill -KILL $daemon
			await unmounted mnt; await gone $watcher; exec 3>&-
			"$R" mount $S mnt -o $O,auto_unmount
			watcher=$(cat /proc/$(pid mnt)/task/*/children); "$R" unmount mnt; gone $watcher
		}
		check
		export -f check pid await gone unmounted; unshare -Urm bash -ec check`)
}

func TestMountingOverFilesWarns(t *testing.T) {
	output := userSession(t, `
		"$R" mount $S mnt -o $O; "$R" unmount mnt
		touch mnt/$'lost\e[2J'
		"$R" mount $S mnt -o $O; daemon=$(pid mnt); kill -KILL $daemon; await gone $daemon
		"$R" mount $S mnt -o $O`)
	rig.Want(t, "the number of warnings", strings.Count(output, `hides its files ("lost\x1b[2J")`), 2)
	rig.Want(t, "the number of lines", strings.Count(output, "rdmafs: "), 2)
}

func TestNothingLandsOnTheLocalDiskAfterASignal(t *testing.T) {
	rig.WantText(t, userSession(t, `
		chmod 750 mnt; "$R" mount $S mnt -o $O,logfile=log
		daemon=$(pid mnt); kill -TERM $daemon; await gone $daemon; unmounted mnt
		fails touch mnt/checkpoint; mkdir -p mnt; cat log
		"$R" mount $S mnt -o $O; touch mnt/checkpoint; "$R" unmount mnt
		stat -c 'mode %a' mnt; [ -f served/checkpoint ]`), "Permission denied", "chmod u+w,-t", "mode 750")
}

func TestUnmountNamesAProgramThatIsBetweenFiles(t *testing.T) {
	said := userSession(t, `
		"$R" mount $S mnt -o $O; mkfifo up
		for i in 1 2 3 4 5; do (: >mnt/brief); done
		(: >mnt/first; echo >up; exec sleep 1000) & read -r <up
		await grep -q sleep /proc/$!/comm; "$R" unmount mnt`)
	if !regexp.MustCompile(`was used by sleep \(\d+\), still running`).MatchString(said) {
		t.Errorf("got %q", said)
	}
}
