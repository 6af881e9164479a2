package process

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxGlances bounds the wait for a thread that is on its way to sleep. Until then /proc says only "running".
const maxGlances = 200

// lookingCalls are the system calls that take a path and never create a name.
var lookingCalls = append([]int{
	unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_READLINKAT, unix.SYS_CHDIR,
	unix.SYS_EXECVE, unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR,
	unix.SYS_UNLINKAT, unix.SYS_FCHMODAT, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT,
}, olderLookingCalls...)

// CreatesNothing reports whether a thread is known to wait in a system call that cannot fail for finding a name taken.
// That takes the right to trace it.
func CreatesNothing(tid int) bool {
	for range maxGlances {
		call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", tid))
		if !strings.HasPrefix(string(call), "running") {
			return createsNothing(string(call))
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	return false
}

func createsNothing(call string) bool {
	var number int
	var dir, path, flags uint64
	if _, err := fmt.Sscan(call, &number, &dir, &path, &flags); err != nil {
		return false
	}
	return number == unix.SYS_OPENAT && flags&unix.O_CREAT == 0 || slices.Contains(lookingCalls, number)
}
