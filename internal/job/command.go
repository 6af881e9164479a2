package job

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"rdmafs/internal/daemon/mounts"
)

// Exit statuses, as env(1) has them.
const (
	cannotRun = 126
	notFound  = 127
)

// spawn starts a command as execvp(3) would, which exec.LookPath does not quite.
// The command is killed if this thread ends, since its mount would end too.
func spawn(command []string) (pid int, err error) {
	attributes := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}}
	failure := error(syscall.ENOENT)
	for _, path := range candidates(command[0]) {
		if path != command[0] && syscall.Access(path, syscall.F_OK) != nil {
			continue
		}
		pid, err = syscall.ForkExec(path, command, attributes)
		if errors.Is(err, syscall.ENOEXEC) {
			pid, err = syscall.ForkExec("/bin/sh", append([]string{"/bin/sh", path}, command[1:]...), attributes)
		}
		switch {
		case err == nil || path == command[0]:
			return pid, err
		case errors.Is(err, syscall.EACCES):
			failure = err
		case !errors.Is(err, syscall.ENOENT):
			return 0, err
		}
	}
	return 0, failure
}

func candidates(name string) (paths []string) {
	if name == "" || strings.Contains(name, "/") {
		return []string{name}
	}
	search, set := os.LookupEnv("PATH")
	if !set {
		search = "/bin:/usr/bin"
	}
	for dir := range strings.SplitSeq(search, ":") {
		if dir == "" {
			dir = "."
		}
		paths = append(paths, dir+"/"+name)
	}
	return paths
}

// explainSpawn returns the ending and the message for a command that did not start.
func explainSpawn(name string, err error) (Ending, error) {
	if errors.Is(err, syscall.ENOENT) {
		return Ending{Status: notFound}, fmt.Errorf("cannot run %q: %w: check its name, PATH, and the interpreter on its first line", name, err)
	}
	return Ending{Status: cannotRun}, fmt.Errorf("cannot run %q: %w: give a program that you may execute", name, err)
}

// enterAgain moves a working directory at or below a mount point onto the mount, or relative paths would lead to the local disk.
func enterAgain(workingDir string, all []Mount) error {
	if !slices.ContainsFunc(all, func(m Mount) bool { return mounts.Within(workingDir, m.Dir) }) {
		return nil
	}
	if err := syscall.Chdir(workingDir); err != nil {
		return fmt.Errorf("the working directory %s lies under the mount, where it cannot be entered (%w): start from another", workingDir, err)
	}
	return nil
}
