package process

import (
	"fmt"
	"os"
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

// callText is /proc/PID/syscall for a call with the given third argument.
func callText(number int, third, stack uint64) string {
	return fmt.Sprintf("%d 0xffffff9c 0x7ffd %#x 0x0 0x0 0x0 %#x 0x7f0000000000\n", number, third, stack)
}

const highStack = 0x7ffd00000000

func TestCreatesNothing(t *testing.T) {
	for call, want := range map[string]bool{
		callText(unix.SYS_STATX, 0x900, highStack):    true,
		callText(unix.SYS_OPENAT, 0x80000, highStack): true,
		callText(unix.SYS_OPENAT, 0xc1, highStack):    false,
		callText(unix.SYS_MKDIRAT, 0x1ff, highStack):  false,
		"-1 0x7ffd 0x7f00":                            false,
		"":                                            false,
	} {
		if got := parseCall(call).createsNothing(); got != want {
			t.Errorf("%q: got %v", call, got)
		}
	}
}

func TestTruncator(t *testing.T) {
	for call, want := range map[string]Truncator{
		callText(unix.SYS_FTRUNCATE, 0, highStack):      ProgramTruncates,
		callText(unix.SYS_PWRITE64, 1, highStack):       KernelTruncates,
		callText(unix.SYS_IO_SUBMIT, 0, highStack):      KernelTruncates,
		callText(unix.SYS_IO_URING_ENTER, 0, highStack): EitherTruncates,
		callText(unix.SYS_FTRUNCATE, 0, 0):              EitherTruncates,
		"":                                              EitherTruncates,
	} {
		if got := parseCall(call).truncator(); got != want {
			t.Errorf("%q: got %v, want %v", call, got, want)
		}
	}
}

func TestIntent(t *testing.T) {
	for name, c := range map[string]struct {
		call string
		want Intent
	}{
		"stat":                       {callText(unix.SYS_STATX, 0, highStack), Intent{Purpose: Metadata}},
		"rename":                     {callText(unix.SYS_RENAMEAT2, 0, highStack), Intent{Purpose: Metadata}},
		"open":                       {callText(unix.SYS_OPENAT, unix.O_RDWR, highStack), Intent{Purpose: Opening, Flags: unix.O_RDWR}},
		"open_tree":                  {callText(unix.SYS_OPEN_TREE, 0, highStack), Intent{Purpose: Opening, Flags: unix.O_PATH}},
		"sendmmsg":                   {callText(unix.SYS_SENDMMSG, 0, highStack), Intent{Purpose: Sending}},
		"openat2 with unread flags":  {callText(unix.SYS_OPENAT2, 0, highStack), Intent{}},
		"io_uring":                   {callText(unix.SYS_IO_URING_ENTER, 0, highStack), Intent{}},
		"a worker of io_uring":       {callText(unix.SYS_STATX, 0, 0), Intent{}},
		"a 32-bit program":           {callText(unix.SYS_STATX, 0, 0xffd00000), Intent{}},
		"a thread that is not shown": {"", Intent{}},
	} {
		if got := parseCall(c.call).intent(os.Getpid()); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
