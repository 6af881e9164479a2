package process

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const firstThreadExits = "RDMAFS_TEST_FIRST_THREAD_EXITS"

// As a child of the test below, the process ends its first thread, which is the one that runs init, and lasts as long as its input.
func init() {
	if os.Getenv(firstThreadExits) == "" {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		unix.Exit(0)
	}()
	_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
}

func TestAProcessRunsUntilItsLastThreadEnds(t *testing.T) {
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), firstThreadExits+"=1")
	input, err := child.StdinPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	pid := child.Process.Pid
	for !strings.HasPrefix(status(strconv.Itoa(pid), "State"), "Z") {
		runtime.Gosched()
	}
	if !Running(pid) {
		t.Error("it is not running once its first thread has ended")
	}

	_ = input.Close()
	for errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		runtime.Gosched()
	}
	if Running(pid) {
		t.Error("it is running as a zombie")
	}
	if err := child.Wait(); err != nil || Running(pid) {
		t.Errorf("it is running after it was reaped, or failed: %v", err)
	}
}
