package mount

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

// withoutSystemCall makes the programs that this test starts from now on see a kernel that lacks a system call.
func withoutSystemCall(t *testing.T, number uint32) {
	rig.NeedRoot(t)
	runtime.LockOSThread() // The thread ends with the test, and its filter with it.
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		rig.Lack(t, "this test needs seccomp: %v", errno)
	}
}

func TestTheDaemonInheritsNoDescriptors(t *testing.T) {
	server, m := rig.Serve(t), rig.NewMountPoint(t)
	withoutSystemCall(t, unix.SYS_CLOSE_RANGE)
	rig.Shell(t, t.TempDir(), fmt.Sprintf("(exec 9>lock 200>&9; flock 9; %s %s %s -o %s); flock --nonblock lock true", rig.Binary, server.Source, m.Dir, server.Options))
}

func timesMounted(t *testing.T, m *rig.Mount) int {
	table, err := os.ReadFile("/proc/self/mounts")
	rig.Must(t, err)
	return strings.Count(string(table), " "+m.Dir+" ")
}

func TestOneOfManyRacingMountsWins(t *testing.T) {
	server, m := rig.Serve(t), rig.NewMountPoint(t)
	// The stopped server holds each of them back until all have found the directory free.
	rig.Freeze(t, server.Process.Process.Pid)
	var racers sync.WaitGroup
	said, logs := make([][]byte, 4), t.TempDir()
	for i := range said {
		options := fmt.Sprintf("%s,retry=5,logfile=%s/%d", server.Over("tcp").Options, logs, i)
		racers.Go(func() { said[i], _ = exec.Command(rig.Binary, server.Source, m.Dir, "-o", options).CombinedOutput() })
	}
	rig.Eventually(t, "all have opened their logs", func() bool {
		opened, _ := os.ReadDir(logs)
		return len(opened) == len(said)
	})
	rig.Must(t, server.Process.Process.Signal(unix.SIGCONT))
	racers.Wait()
	rig.Want(t, "the number of losers", strings.Count(fmt.Sprintf("%s", said), "already mounted"), len(said)-1)
	rig.Want(t, "the number of mounts", timesMounted(t, m), 1)
	for range timesMounted(t, m) {
		rig.Run(t, "unmount", m.Dir)
	}
}

func TestAdviceOnTheHelpersRefusals(t *testing.T) {
	rig.NeedRoot(t)
	rig.NeedPrograms(t, "fusermount3")
	for _, c := range []struct {
		name, prepare, user string
		says                []string
	}{
		{"forbidden filesystem", "mount -t mqueue none mnt; chmod 777 mnt", "--reuid 65534", []string{"is forbidden", "directories of mqueue", "another filesystem"}},
		{"no passwd entry", "chmod 777 mnt", "--reuid 1987654", []string{"user 1987654 has no passwd entry"}},
		{"another mount", "chmod 777 mnt; mount -t tmpfs -o mode=755 winner mnt", "--reuid 65534", []string{"winner (tmpfs) is already mounted"}},
		{"no privileges", "chmod 777 mnt", "--reuid 65534 --no-new-privs", []string{"no_new_privs"}},
		{"another's directory", "true", "--reuid 65534", []string{"a directory that you own"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			const session = `"$0" serve . --port 0 --rdma-port 0 >line 2>/dev/null & trap "kill $!" EXIT
				read -r _ _ source _ _ options <line
				"$0" $source mnt -o $options,loglevel=warn`
			script := `cd "$0"; mkdir mnt dev; mkfifo -m 666 line; mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229; mount --bind dev/fuse /dev/fuse
				` + c.prepare + `; exec setpriv ` + c.user + ` --regid 65534 --clear-groups bash -ec "$@"`
			rig.Exec(t, "unshare", "--mount", "--ipc", "sh", "-ec", script, rig.PublicDir(t), session, rig.Binary).FailInOneLine(t, 32, c.says...)
		})
	}
	_ = os.RemoveAll("/tmp/rdmafs-1987654") // The place for that user's sockets.
}
