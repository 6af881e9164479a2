package mount

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/stats"
	"rdmafs/internal/sys/process"
	"rdmafs/internal/test/rig"
)

func closedPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func TestFailuresSayWhatToDo(t *testing.T) {
	server, closed := rig.Serve(t), closedPort(t)
	for _, c := range []struct {
		name, source, dir, options string
		status                     int
		says                       []string
	}{
		{"unknown option", server.Source, "", "frobnicate", 1, []string{`"frobnicate"`, "--help"}},
		{"bad value", server.Source, "", "credits=0", 1, []string{"credits=0", "from 1 to 1024"}},
		{"malformed source", "127.0.0.1/data", "", "", 1, []string{"host:/path"}},
		{"missing mount point", server.Source, "absent", "", 32, []string{"mkdir -p"}},
		// No resolver is asked about a name with an empty label.
		{"unknown host", "no..such.invalid:/", "", "", 32, []string{"no..such.invalid", "check the name"}},
		{"closed TCP port", server.Source, "", "proto=tcp,port=" + closed, 32, []string{closed, "port="}},
		{"closed RDMA port", server.Source, "", "proto=rdma,port=" + closed, 32, []string{"no RDMA listener", "port="}},
		{"closed MOUNT port", server.Source, "", "mountport=" + closed, 32, []string{closed, "mountport="}},
		{"TCP port given for RDMA", server.Source, "", "proto=rdma,port=" + server.Port, 32, []string{"iwarp"}},
		{"missing export", server.Source + "absent", "", "", 32, []string{"/absent", `mount one of "/"`}},
	} {
		t.Run(c.name, func(t *testing.T) {
			point := rig.NewMountPoint(t)
			rig.Run(t, "mount", c.source, filepath.Join(point.Dir, c.dir), "-o", server.Options+","+c.options).FailInOneLine(t, c.status, c.says...)
			rig.Want(t, "whether it is mounted", point.Mounted(), false)
		})
	}
	t.Run("missing device", func(t *testing.T) {
		rig.NeedRoot(t)
		script := `mount -t tmpfs none /dev && touch /dev/null && exec "$0" "$@"`
		rig.Exec(t, "unshare", "-m", "sh", "-c", script, rig.Binary, server.Source, rig.NewMountPoint(t).Dir).FailInOneLine(t, 32, "/dev/fuse", "modprobe fuse")
	})
	t.Run("not a mount", func(t *testing.T) {
		for _, command := range []string{"stats", "unmount"} {
			rig.Run(t, command, t.TempDir()).FailInOneLine(t, 32, "not an rdmafs mount")
		}
	})
	t.Run("mounted twice", func(t *testing.T) {
		rig.Run(t, server.Source, server.Mount(t).Dir, "-o", server.Options).FailInOneLine(t, 32, "already mounted")
	})
}

func TestHelpShowsNoValueAfterABooleanFlag(t *testing.T) {
	rig.WantText(t, rig.Run(t, "rm", "-f", "--help").Succeed(t),
		"\n  -r, --recursive         remove directories and what they hold\n",
		"\n  -f, --force             pass over what does not exist\n",
		"\n  -o, --options OPTIONS   ")
}

func TestTransportChoice(t *testing.T) {
	server := rig.Serve(t)
	rig.WantText(t, server.Mount(t).Said, "over rdma (iwarp")
	fallback := server.With("rdmaport=" + closedPort(t)).Mount(t)
	rig.WantText(t, fallback.Said, "over tcp", "no RDMA listener")
	rig.Want(t, "the number of lines", strings.Count(fallback.Said, "\n"), 1)
}

func TestExports(t *testing.T) {
	server := rig.Serve(t)
	rig.WantText(t, rig.Run(t, "exports", "127.0.0.1", "-o", server.Options).Succeed(t), "/  ")
}

// unsent leaves data in the daemon, behind a descriptor that stays open. Starting a program would close a copy of that.
func unsent(t *testing.T, m *rig.Mount) (*os.File, []byte) {
	file, data := rig.Open(t, m.Path("f"), os.O_RDWR|os.O_CREATE), rig.Noise(1, 1_500_001)
	rig.WriteAt(t, file, 0, data)
	return file, data
}

func TestTerminationFlushesAndUnmounts(t *testing.T) {
	server := rig.Serve(t)
	m := server.Mount(t)
	pid := m.Stats(t).PID
	file, data := unsent(t, m)
	view, err := syscall.Mmap(int(file.Fd()), 0, len(data), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	rig.Must(t, err)
	defer func() { _ = syscall.Munmap(view) }()
	copy(data, rig.Noise(2, 1<<20))
	copy(view, data[:1<<20])
	rig.Must(t, syscall.Kill(pid, syscall.SIGTERM))
	rig.Eventually(t, "the daemon is gone", func() bool { return !process.Running(pid) })
	rig.Want(t, "whether it is mounted", m.Mounted(), false)
	rig.WantFile(t, filepath.Join(server.Dir, "f"), data)
}

func TestUnmount(t *testing.T) {
	server := rig.Serve(t)
	m := server.Mount(t)
	file, data := unsent(t, m)
	rig.Run(t, "unmount", m.Dir).FailInOneLine(t, 32, "in use", "--force")
	rig.Must(t, file.Close())
	pid := m.Stats(t).PID
	m.Unmount(t)
	rig.WantFile(t, filepath.Join(server.Dir, "f"), data)
	if process.Running(pid) || m.Mounted() {
		t.Error("the mount or its daemon is still there")
	}
}

// asUser runs a script as an ordinary user, in a mount namespace in which that user may open /dev/fuse.
func asUser(t *testing.T, script string, args ...string) rig.Result {
	rig.NeedRoot(t)
	const prepare = `mount -t tmpfs none "$0" && mknod -m 666 "$0/fuse" c 10 229 && mount --bind "$0/fuse" /dev/fuse &&
		exec setpriv --reuid 65534 --regid 65534 --clear-groups bash -ec "$@"`
	return rig.Exec(t, "unshare", append([]string{"-m", "sh", "-c", prepare, rig.PublicDir(t), script, rig.Binary}, args...)...)
}

func TestWithoutRoot(t *testing.T) {
	rig.NeedPrograms(t, "fusermount3")
	const session = `cd "$1"; mkdir served mnt; mkfifo line
		"$0" serve served --port 0 --rdma-port 0 >line 2>/dev/null & trap "kill $!" EXIT
		read -r _ _ source _ _ options <line
		$2 bash -ec '"$0" mount $1 mnt -o $2; echo hello >mnt/f; "$0" stats mnt; stat -c "shown as %u" mnt/f; "$0" unmount mnt' "$0" $source $options
		stat -c 'owned by %u' served/f; cat served/f`
	rig.WantText(t, asUser(t, session, rig.PublicDir(t), "").Succeed(t), "WRITE", "shown as 65534", "owned by 65534", "hello")
	rig.WantText(t, asUser(t, session, rig.PublicDir(t), "unshare -Urm").Succeed(t), "WRITE", "shown as 0", "owned by 65534", "hello")
}

func TestOnlyTheOwnerReachesTheSocket(t *testing.T) {
	m := rig.Serve(t).Mount(t)
	asUser(t, `"$0" stats "$1"`, m.Dir).FailInOneLine(t, 32, "belongs to user 0")
}

func TestTraceShowsHeaders(t *testing.T) {
	m := rig.Serve(t).Over("rdma").With("loglevel=trace").Mount(t)
	rig.WriteFile(t, m.Path("f"), rig.Noise(1, 100_000))
	if !regexp.MustCompile(`(?i)read.*100000.*000186a0`).MatchString(strings.ReplaceAll(m.Log(), " ", "")) {
		t.Errorf("no read chunk of 100000 bytes, decoded and in hex")
	}
}

func TestCallersWaitForCredits(t *testing.T) {
	m := rig.Serve(t, "--credits", "2").Over("rdma").Mount(t)
	data := rig.Noise(1, 16<<20)
	rig.WriteFile(t, m.Path("f"), data)
	rig.WantFile(t, m.Path("f"), data)
	report := m.Stats(t)
	rig.Want(t, "the credits", report.Connections[0].Credits.Load(), 2)
	if report.Sum(func(l *stats.Link) *stats.Counter { return &l.CreditWaits }) == 0 {
		t.Error("no call waited")
	}
}

// peakMemory returns the most that a process has had resident.
func peakMemory(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	rig.Must(t, err)
	kib, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(string(status))[1])
	rig.Must(t, err)
	return kib << 10
}

func TestMemoryStaysWithinTheCache(t *testing.T) {
	server, point, shipped := rig.Serve(t), rig.NewMountPoint(t), rig.Shipped(t) // The race detector multiplies memory.
	rig.Exec(t, shipped, server.Source, point.Dir, "-o", server.Options+",cache_size=32M").Succeed(t)
	rig.Shell(t, server.Dir, "head -c 320M /dev/urandom >big")
	rig.Shell(t, point.Dir, "cp big copy")
	rig.Shell(t, server.Dir, "cmp big copy")
	if peak := peakMemory(t, point.Stats(t).PID); peak > (32+100)<<20 {
		t.Errorf("the daemon grew to %d MiB", peak>>20)
	}
}

func TestMountTable(t *testing.T) {
	server := rig.Serve(t)
	m := server.With("ro,noexec").Mount(t)
	found, err := mounts.Find(m.Dir)
	rig.Must(t, err)
	rig.Want(t, "the source", found.Source, server.Source)
	rig.WantText(t, rig.Shell(t, "/", "grep "+m.Dir+" /proc/mounts"), "fuse.rdmafs ro,nosuid,nodev,noexec")
	rig.WantError(t, os.Mkdir(m.Path("d"), 0o755), syscall.EROFS)
}
