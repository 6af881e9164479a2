package process

import (
	"os"
	"strconv"
	"strings"
)

// Children returns the processes whose parent is this one.
func Children() (children []int) {
	self := strconv.Itoa(os.Getpid())
	all, _ := os.ReadDir("/proc")
	for _, entry := range all {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && status(entry.Name(), "PPid") == self {
			children = append(children, pid)
		}
	}
	return children
}

// Stopped reports whether a signal has stopped a process.
func Stopped(pid int) bool { return strings.HasPrefix(status(strconv.Itoa(pid), "State"), "T") }
