package process

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxGlances bounds the quick wait for a thread that is on its way to sleep. Until then /proc says only "running".
	maxGlances = 200
	// sleepLimit bounds the patient wait, which allows for a thread that has lost its processor on the way.
	sleepLimit = 10 * time.Second
)

// lookingCalls are the system calls that take a path, and neither create a name nor open what they find.
var lookingCalls = append([]int{
	unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_READLINKAT, unix.SYS_CHDIR,
	unix.SYS_EXECVE, unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR,
	unix.SYS_UNLINKAT, unix.SYS_FCHMODAT, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
	unix.SYS_FCHMODAT2, unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR,
	unix.SYS_GETXATTRAT, unix.SYS_LISTXATTRAT, unix.SYS_SETXATTRAT, unix.SYS_REMOVEXATTRAT, unix.SYS_STATFS, unix.SYS_TRUNCATE,
}, olderLookingCalls...)

// namingCalls are those that may create a name, and open nothing.
var namingCalls = append([]int{
	unix.SYS_RENAMEAT2, unix.SYS_LINKAT, unix.SYS_SYMLINKAT, unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_BIND,
}, olderNamingCalls...)

// sendingCalls are those that look up a socket in order to write to it.
var sendingCalls = []int{unix.SYS_CONNECT, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG}

// writingCalls are those that write to a file, and never set out to truncate it.
var writingCalls = []int{
	unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITE64, unix.SYS_PWRITEV, unix.SYS_PWRITEV2,
	unix.SYS_IO_SUBMIT, unix.SYS_SPLICE, unix.SYS_SENDFILE, unix.SYS_COPY_FILE_RANGE,
}

// systemCall is what a thread waits in.
type systemCall struct {
	number    int
	arguments [6]uint64
}

var unknownCall = systemCall{number: -1}

// glanceAtCall takes the right to trace the thread. running says that the thread is not asleep yet.
func glanceAtCall(tid int) (_ systemCall, running bool) {
	for range maxGlances {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", tid))
		if !strings.HasPrefix(string(text), "running") {
			return parseCall(string(text)), false
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	return unknownCall, true
}

// awaitCall is for a thread that waits for our answer, and so is bound to fall asleep.
func awaitCall(ctx context.Context, tid int) systemCall {
	deadline := time.Now().Add(sleepLimit)
	call, running := glanceAtCall(tid)
	for running && ctx.Err() == nil && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
		call, running = glanceAtCall(tid)
	}
	return call
}

func parseCall(text string) (call systemCall) {
	var stack uint64
	a := &call.arguments
	_, err := fmt.Sscan(text, &call.number, &a[0], &a[1], &a[2], &a[3], &a[4], &a[5], &stack)
	// A 32-bit program numbers its calls differently. A worker of io_uring has no stack, and shows its parent's old call.
	if err != nil || stack <= math.MaxUint32 {
		return unknownCall
	}
	return call
}

// CreatesNothing reports whether a thread is known to wait in a system call that cannot fail for finding a name taken.
func CreatesNothing(tid int) bool {
	call, _ := glanceAtCall(tid)
	return call.createsNothing()
}

func (c systemCall) createsNothing() bool {
	return c.number == unix.SYS_OPENAT && c.arguments[2]&unix.O_CREAT == 0 || slices.Contains(lookingCalls, c.number)
}

// Truncator is who wants the truncation of an open file that a thread waits for.
type Truncator int

const (
	// EitherTruncates is for a thread that may not be traced, and for io_uring, which both writes and truncates.
	EitherTruncates Truncator = iota
	// ProgramTruncates is for ftruncate(2).
	ProgramTruncates
	// KernelTruncates is for a write, which the kernel tries to undo when it has failed.
	KernelTruncates
)

// TruncatorOf tells that from the system call of a thread that waits for our answer.
func TruncatorOf(ctx context.Context, tid int) Truncator { return awaitCall(ctx, tid).truncator() }

func (c systemCall) truncator() Truncator {
	switch {
	case c.number == unix.SYS_FTRUNCATE:
		return ProgramTruncates
	case slices.Contains(writingCalls, c.number):
		return KernelTruncates
	}
	return EitherTruncates
}

// Purpose is why a thread looks up a path.
type Purpose int

const (
	// Unknown is the purpose of a thread that may not be traced, and of a call that is not listed here.
	Unknown Purpose = iota
	// Metadata is that of stat, rename, unlink and the like, which never reach a file's content.
	Metadata
	// Opening is that of open and its kin.
	Opening
	// Sending is that of connect, sendto and their kin.
	Sending
)

// Intent is what a thread is about to do with the path that it is looking up.
type Intent struct {
	Purpose Purpose
	// Flags are those of open(2), for Opening.
	Flags int
	// Alterable says that Flags were read from the program's memory, where they may have changed since the kernel read them.
	Alterable bool
}

// IntentOf returns the intent of a thread that waits for our answer.
func IntentOf(ctx context.Context, tid int) Intent { return awaitCall(ctx, tid).intent(tid) }

func (c systemCall) intent(tid int) Intent {
	if flags, opens := c.olderOpenFlags(); opens {
		return Intent{Purpose: Opening, Flags: flags}
	}
	switch {
	case c.number == unix.SYS_OPENAT:
		return Intent{Purpose: Opening, Flags: int(c.arguments[2])}
	case c.number == unix.SYS_OPENAT2: // The flags are the first field of struct open_how.
		if flags, err := readWord(tid, c.arguments[2]); err == nil {
			return Intent{Purpose: Opening, Flags: int(flags), Alterable: true}
		}
	case c.number == unix.SYS_OPEN_TREE, c.number == unix.SYS_OPEN_TREE_ATTR, c.number == unix.SYS_MOUNT:
		return Intent{Purpose: Opening, Flags: unix.O_PATH} // Each gives a way to the file that needs no further lookup.
	case slices.Contains(sendingCalls, c.number):
		return Intent{Purpose: Sending}
	case slices.Contains(lookingCalls, c.number), slices.Contains(namingCalls, c.number):
		return Intent{Purpose: Metadata}
	}
	return Intent{}
}

func readWord(tid int, address uint64) (uint64, error) {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", tid))
	if err != nil {
		return 0, err
	}
	defer memory.Close()
	var word [8]byte
	_, err = memory.ReadAt(word[:], int64(address))
	return binary.NativeEndian.Uint64(word[:]), err
}
