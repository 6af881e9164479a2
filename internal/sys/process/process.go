// Package process reads what /proc says about processes.
package process

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Fields of /proc/PID/stat, as proc(5) numbers them.
const (
	stateField    = 3
	flagsField    = 9
	pendingField  = 31
	stackField    = 28
	exitCodeField = 52
)

// exitingFlag is the kernel's PF_EXITING.
const exitingFlag = 0x4

// BeingKilled reports whether a signal is ending a thread. A process that exits by
// itself is not: it waits for its files to be flushed, or their readers would miss data.
func BeingKilled(tid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", tid))
	return err == nil && beingKilled(string(stat))
}

// fieldsOf returns a function that gives the numbers in the text of /proc/PID/stat, or 0.
func fieldsOf(stat string) func(number int) uint64 {
	// The command's name comes before the state, and may hold anything.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	return func(number int) uint64 {
		if number-stateField >= len(fields) {
			return 0
		}
		n, _ := strconv.ParseUint(fields[number-stateField], 10, 64)
		return n
	}
}

// Is32Bit reports whether a thread is known to belong to a 32-bit program, by where its stack is.
func Is32Bit(tid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", tid))
	stack := fieldsOf(string(stat))(stackField)
	return stack != 0 && stack <= math.MaxUint32
}

func beingKilled(stat string) bool {
	field := fieldsOf(stat)
	if field(flagsField)&exitingFlag != 0 {
		return syscall.WaitStatus(field(exitCodeField)).Signaled()
	}
	// The kernel marks every fatal signal as a pending SIGKILL.
	return field(pendingField)&(1<<(syscall.SIGKILL-1)) != 0
}

// Groups returns a thread's supplementary groups, or none if it cannot be read.
func Groups(tid int) []uint32 {
	var groups []uint32
	for word := range strings.FieldsSeq(status(strconv.Itoa(tid), "Groups")) {
		if group, err := strconv.ParseUint(word, 10, 32); err == nil {
			groups = append(groups, uint32(group))
		}
	}
	return groups
}

// Umask returns this process's, which umask(2) cannot read without changing it for every thread.
// If /proc does not say, it is the one that lets no other user in.
func Umask() fs.FileMode {
	mask, err := strconv.ParseUint(status("self", "Umask"), 8, 32)
	if err != nil {
		return 0o077
	}
	return fs.FileMode(mask)
}

// status returns a value in /proc/PID/status, or nothing.
func status(pid, key string) string {
	all, _ := os.ReadFile("/proc/" + pid + "/status")
	_, rest, _ := strings.Cut(string(all), "\n"+key+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(line)
}

// Running reports whether a process exists and has not ended. Its first thread
// can be a zombie while the others still hold its files and their locks.
func Running(pid int) bool {
	state := status(strconv.Itoa(pid), "State")
	threads, _ := strconv.Atoi(status(strconv.Itoa(pid), "Threads"))
	return threads > 1 || threads == 1 && !strings.HasPrefix(state, "Z")
}

// AwaitExit returns when a process has ended, or after timeout.
func AwaitExit(pid int, timeout time.Duration) {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if !Running(pid) {
			return
		}
	}
}
