package mount

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

func TestTopOffATerminal(t *testing.T) {
	m := rig.Serve(t).Over("rdma").Mount(t)
	text := rig.Run(t, "top", m.Dir, "--interval", "0.01", "--count", "3").Succeed(t)
	rig.Want(t, "the number of lines", strings.Count(text, "\n"), 4)
	rig.WantText(t, text, "read_MiB/s", " 1/1\n")
	for _, flag := range []string{"--interval=0", "--interval=NaN", "--interval=1e99", "--count=0"} {
		name, _, _ := strings.Cut(flag, "=")
		rig.Run(t, "top", m.Dir, flag).FailInOneLine(t, 1, name+" takes")
	}
	rig.Run(t, "top", t.TempDir()).FailInOneLine(t, 32, "not an rdmafs mount")
}

// terminal returns both ends of a new 80x24 pseudo-terminal.
func terminal(t *testing.T) (ours, theirs *os.File) {
	ours = rig.Open(t, "/dev/ptmx", os.O_RDWR|unix.O_NOCTTY)
	fd := int(ours.Fd())
	rig.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	rig.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	rig.Must(t, err)
	return ours, rig.Open(t, fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY)
}

func TestTopGivesTheTerminalBack(t *testing.T) {
	const leaveAlternateScreen = "\x1b[?1049l"
	for name, c := range map[string]struct {
		end    func(*testing.T, *rig.Mount, *os.File)
		status int
		says   string
	}{
		"q":       {end: func(_ *testing.T, _ *rig.Mount, keys *os.File) { _, _ = keys.WriteString("q") }},
		"Ctrl-C":  {end: func(_ *testing.T, _ *rig.Mount, keys *os.File) { _, _ = keys.WriteString("\x03") }},
		"unmount": {end: func(t *testing.T, m *rig.Mount, _ *os.File) { m.Unmount(t) }, says: "has been unmounted"},
		"crash":   {end: func(t *testing.T, m *rig.Mount, _ *os.File) { _ = syscall.Kill(m.Stats(t).PID, syscall.SIGKILL) }, status: 32, says: "has no daemon"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := rig.Serve(t).Over("rdma").Mount(t)
			ours, theirs := terminal(t)
			top := exec.CommandContext(t.Context(), rig.Binary, "top", m.Dir, "--interval", "0.05")
			top.Stdin, top.Stdout, top.Stderr, top.Env = theirs, theirs, theirs, []string{"TERM=xterm", "GORACE=atexit_sleep_ms=0"}
			top.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
			rig.Must(t, top.Start())
			rig.Must(t, theirs.Close())
			screen := bufio.NewReader(ours)
			for seen := ""; !strings.Contains(seen, "LATENCY"); {
				more, err := screen.ReadString('Y')
				if seen += more; err != nil {
					t.Fatalf("top ended after %q", seen)
				}
			}
			c.end(t, m, ours)
			rest, _ := io.ReadAll(screen) // It ends with EIO.
			_ = top.Wait()
			rig.Want(t, "the exit status", top.ProcessState.ExitCode(), c.status)
			_, after, restored := strings.Cut(string(rest), leaveAlternateScreen)
			rig.Want(t, "whether the screen was restored", restored, true)
			rig.WantText(t, after, c.says)
			if m.Mounted() {
				m.Unmount(t)
			}
		})
	}
}
