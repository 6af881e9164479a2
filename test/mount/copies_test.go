package mount

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"rdmafs/internal/test/rig"
)

// bind makes another mount point for a directory of a mount.
func bind(t *testing.T, dir string) *rig.Mount {
	rig.NeedRoot(t)
	point := rig.NewMountPoint(t)
	rig.Must(t, syscall.Mount(dir, point.Dir, "", syscall.MS_BIND, ""))
	return point
}

func running(pid int) bool {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return len(command) > 0
}

// unmount returns what a successful unmount said.
func unmount(t *testing.T, command string, m *rig.Mount) string {
	t.Helper()
	result := rig.Run(t, append(strings.Fields(command), m.Dir)...)
	result.Succeed(t)
	rig.Want(t, "whether "+m.Dir+" is mounted", m.Mounted(), false)
	return result.Stderr
}

var unmountCommands = []string{"unmount", "unmount --force"}

func TestUnmountLeavesOtherMountPoints(t *testing.T) {
	for _, command := range unmountCommands {
		for _, goesFirst := range []string{"original", "bind"} {
			t.Run(command+"/"+goesFirst, func(t *testing.T) {
				server := rig.Serve(t)
				first := server.Mount(t)
				rig.Must(t, os.Mkdir(first.Path("sub"), 0o755))
				last, name := bind(t, first.Path("sub")), "f"
				if goesFirst == "bind" {
					first, last, name = last, first, "sub/f"
				}
				pid := first.Stats(t).PID
				rig.WantText(t, unmount(t, command, first), "still mounted on "+last.Dir+";")
				rig.Want(t, "the mount point", last.Stats(t).MountPoint, last.Dir)
				rig.WriteFile(t, last.Path(name), "served")
				rig.Want(t, "what the last unmount says", unmount(t, command, last), "")
				rig.Want(t, "whether the daemon runs", running(pid), false)
				rig.WantFile(t, filepath.Join(server.Dir, "sub/f"), "served")
			})
		}
	}
}

func TestUnmountNamesAnotherNamespace(t *testing.T) {
	rig.NeedRoot(t)
	for _, command := range unmountCommands {
		t.Run(command, func(t *testing.T) {
			m := rig.Serve(t).Mount(t)
			pid := m.Stats(t).PID
			holder := exec.Command("unshare", "-m", "sh", "-c", `echo; read -r _; echo served >"$0"`, m.Path("f"))
			proceed, _ := holder.StdinPipe()
			ready, _ := holder.StdoutPipe()
			rig.Must(t, holder.Start())
			defer proceed.Close()
			_, _ = bufio.NewReader(ready).ReadString('\n')
			rig.WantText(t, unmount(t, command, m), fmt.Sprintf("%s in the mount namespace of sh (%d)", m.Dir, holder.Process.Pid))
			rig.Must(t, proceed.Close())
			rig.Must(t, holder.Wait())
			rig.Eventually(t, "the daemon is gone", func() bool { return !running(pid) })
		})
	}
}

func TestUnmountBesideALazilyDetachedBind(t *testing.T) {
	server := rig.Serve(t)
	m := server.Mount(t)
	other := bind(t, m.Dir)
	file, data := unsent(t, other)
	rig.Must(t, syscall.Unmount(other.Dir, syscall.MNT_DETACH))
	rig.WantText(t, unmount(t, "unmount", m), "still in use", "lazily")
	rig.WantFile(t, filepath.Join(server.Dir, "f"), data)
	rig.Must(t, file.Close())
}

func TestUnmountOfABindWhoseDirectoryIsGone(t *testing.T) {
	m := rig.Serve(t).Mount(t)
	rig.Must(t, os.Mkdir(m.Path("sub"), 0o755))
	other := bind(t, m.Path("sub"))
	defer func() { _ = syscall.Unmount(other.Dir, syscall.MNT_DETACH) }()
	rig.Must(t, os.Remove(m.Path("sub")))
	rig.WantText(t, unmount(t, "unmount", other), "still mounted on "+m.Dir)
}

func TestForcingABindDropsNothing(t *testing.T) {
	server := rig.Serve(t)
	m, proxy := behindProxy(t, server, "tcp", "")
	other := bind(t, m.Dir)
	writer := stalled(t, m, proxy, "exec 3>out", "echo kept >&3")
	rig.WantText(t, unmount(t, "unmount --force", other), "has not taken 5 B")
	resume(t, m, proxy)
	rig.Must(t, writer.Wait())
	rig.WantFile(t, filepath.Join(server.Dir, "out"), "kept\n")
}

func TestTerminationRemovesBindMounts(t *testing.T) {
	m := rig.Serve(t).Mount(t)
	other, pid := bind(t, m.Dir), m.Stats(t).PID
	rig.Must(t, syscall.Kill(pid, syscall.SIGTERM))
	rig.Eventually(t, "the daemon is gone", func() bool { return !running(pid) })
	rig.Want(t, "whether either is mounted", m.Mounted() || other.Mounted(), false)
}
