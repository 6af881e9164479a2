package mount

import (
	"testing"

	"rdmafs/internal/test/rig"
)

// defineGone tells whether processes have ended. The first thread of one can be a zombie while the others still hold /dev/fuse.
const defineGone = `gone() { for pid; do ! grep -qsE '^State:.[^ZX]|^Threads:.([2-9]|1[0-9])' /proc/$pid/status || return; done; }`

// sessionPrologue serves ./served, and defines what the scripts share. Each wait is for an event, and rig.Exec bounds them all.
const sessionPrologue = `exec 2>&1; cd "$1"; mkdir served mnt; mkfifo line
	export R=$0
	"$R" serve served --port 0 --rdma-port 0 >line 2>/dev/null & server=$!
	read -r _ _ S _ _ O <line; export S O=$O,loglevel=warn
	trap 'echo "failed: $BASH_COMMAND"' ERR; set -E
	finish() { for id in $(ids); do "$R" unmount --force $id || true; done; kill -KILL $(jobs -p); }
	trap finish EXIT
	await() { until "$@"; do sleep 0.01; done; }
	fails() { if "$@"; then echo "succeeded: $*"; return 1; fi; }
	listed() { "$R" list | grep -F " $PWD/${1-}" || true; }
	ids() { listed ${1-} | cut -d' ' -f1; }
	pid() { "$R" stats --json "$1" | sed -n 's/^  "pid": \(.*\),/\1/p'; }
	` + defineGone + `
	` + rig.DefineFreeze + `
	unmounted() { ! grep -qF " $PWD/$1 " /proc/mounts; }
	`

// userSession runs a script as an ordinary user with a server of their own, and returns all that it printed.
func userSession(t *testing.T, script string) string {
	t.Helper()
	rig.NeedPrograms(t, "fusermount3")
	return asUser(t, sessionPrologue+script, rig.PublicDir(t)).Succeed(t)
}
