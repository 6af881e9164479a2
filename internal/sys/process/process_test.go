package process

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestBeingKilled(t *testing.T) {
	for _, c := range []struct {
		name                     string
		flags, pending, exitCode int
		want                     bool
	}{
		{"running", 0, 0, 0, false},
		{"a signal that it handles", 0, 1 << 14, 0, false},
		{"a fatal signal", 0, 1 << 8, 0, true},
		{"exiting after a signal", exitingFlag, 0, 9, true},
		{"a thread of a process that called exit(1)", exitingFlag | 0x400, 1 << 8, 1 << 8, false},
	} {
		fields := strings.Fields(strings.Repeat("0 ", exitCodeField+1))
		fields[flagsField], fields[pendingField], fields[exitCodeField] = fmt.Sprint(c.flags), fmt.Sprint(c.pending), fmt.Sprint(c.exitCode)
		if got := beingKilled("7 (a) 1 b) " + strings.Join(fields[stateField:], " ")); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}

func TestCreatesNothing(t *testing.T) {
	for call, want := range map[string]bool{
		fmt.Sprint(unix.SYS_STATX, " 0xffffff9c 0x7ffd 0x900 0x25e"):  true,
		fmt.Sprint(unix.SYS_OPENAT, " 0xffffff9c 0x7ffd 0x80000 0x0"): true,
		fmt.Sprint(unix.SYS_OPENAT, " 0xffffff9c 0x7ffd 0xc1 0x1b6"):  false,
		fmt.Sprint(unix.SYS_MKDIRAT, " 0xffffff9c 0x7ffd 0x1ff 0x0"):  false,
		"-1 0x7ffd 0x7f00": false,
		"":                 false,
	} {
		if got := createsNothing(call); got != want {
			t.Errorf("%q: got %v", call, got)
		}
	}
}
