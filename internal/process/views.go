package process

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Views returns the /proc directory of one process for each view of the tree, which is a mount namespace
// and a root in it. This process comes first. Views that it may not look into are left out.
func Views() (processes []string) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	seen := map[[2]string]bool{}
	for _, process := range append([]string{"/proc/self"}, all...) {
		namespace, _ := os.Readlink(process + "/ns/mnt")
		root, err := os.Readlink(process + "/root")
		if view := [2]string{namespace, root}; err == nil && !seen[view] {
			seen[view], processes = true, append(processes, process)
		}
	}
	return processes
}

// Ancestors returns this process's parent, the parent of that, and so on.
func Ancestors() (pids []int) {
	for pid := os.Getppid(); pid > 0; pid, _ = strconv.Atoi(status(fmt.Sprint(pid), "PPid")) {
		pids = append(pids, pid)
	}
	return pids
}

// OfThread returns the process that a thread belongs to, and its command, as the /proc at proc has them. The command is empty if it has gone.
func OfThread(proc string, tid int) (pid int, command string) {
	text, _ := os.ReadFile(fmt.Sprintf("%s/%d/status", proc, tid))
	_, rest, _ := strings.Cut(string(text), "\nTgid:")
	if _, err := fmt.Sscan(rest, &pid); err != nil {
		return 0, ""
	}
	text, _ = os.ReadFile(fmt.Sprintf("%s/%d/comm", proc, pid))
	return pid, strings.TrimSuffix(string(text), "\n")
}
