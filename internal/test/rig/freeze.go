package rig

import (
	"fmt"
	"testing"
)

// DefineFreeze defines the shell function freeze, which stops a process. SIGSTOP alone returns
// while the threads of a busy machine still run, and a server would answer one more call.
const DefineFreeze = `freeze() { kill -STOP $1; while grep -qs '^State:.[^TZX]' /proc/$1/task/*/status; do sleep 0.01; done; }`

// Freeze returns when every thread of a process has stopped. SIGCONT ends that.
func Freeze(t testing.TB, pid int) {
	t.Helper()
	Shell(t, "/", fmt.Sprintf("%s; freeze %d", DefineFreeze, pid))
}
