package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"rdmafs/internal/test/rig"
)

func TestWritersWaitUnderALimitOnMemory(t *testing.T) {
	shipped := rig.Shipped(t) // The race detector takes terabytes of addresses.
	// Where the heap begins at a random place, about one start in 70 fails.
	rig.Shell(t, "/", "ulimit -v 1000000; for i in $(seq 300); do "+shipped+" --version >/dev/null || exit; done")
	// Under some of these limits, an arena for each thread would leave no room for the next thread's stack.
	rig.Shell(t, "/", "for limit in $(seq 1000000 -2000 880000); do ulimit -v $limit; "+shipped+" --version >/dev/null || exit; done")
	for _, limit := range []string{"-v 1000000", "-d 250000"} {
		server, m := rig.Serve(t), rig.NewMountPoint(t)
		said := rig.Exec(t, "sh", "-c", "ulimit "+limit+`; exec "$@"`, "-", shipped, "mount", server.Source, m.Dir, "-o", server.Options)
		said.Succeed(t)
		rig.WantText(t, said.Stderr, "cache_size is lowered", "memory")
		pid := fmt.Sprint(m.Stats(t).PID) // Later, a child would wait for the server as it closed the files.
		data, files := rig.Noise(1, 1_000_000), make([]*os.File, 300)
		for i := range files {
			files[i] = rig.Open(t, m.Path(fmt.Sprint(i)), os.O_WRONLY|os.O_CREATE)
		}
		// All at once and with the server stopped, so that each write waits in the daemon if it can.
		rig.Freeze(t, server.Process.Process.Pid)
		var writers sync.WaitGroup
		for _, file := range files {
			writers.Go(func() {
				if _, err := file.Write(data); err != nil {
					t.Error(err)
				}
			})
		}
		rig.Eventually(t, "the cache is full", func() bool { return t.Failed() || waitingThreads() > len(files)/2 })
		rig.Must(t, server.Process.Process.Signal(syscall.SIGCONT))
		writers.Wait()
		for i, file := range files {
			rig.Must(t, file.Close())
			rig.WantFile(t, filepath.Join(server.Dir, fmt.Sprint(i)), data)
		}
		if limits, _ := os.ReadFile("/proc/" + pid + "/limits"); strings.Contains(string(limits), " 1048576 ") {
			t.Errorf("the daemon's limit on its stack was not put back:\n%s", limits)
		}
	}
}

// waitingThreads counts this process's threads that wait for a FUSE daemon.
func waitingThreads() (n int) {
	threads, _ := filepath.Glob("/proc/self/task/*/syscall")
	for _, thread := range threads {
		if call, _ := os.ReadFile(thread); strings.HasPrefix(string(call), fmt.Sprint(syscall.SYS_WRITE, " ")) {
			n++
		}
	}
	return n
}

func TestTheDaemonRaisesItsLimitOnLockedMemory(t *testing.T) {
	server, m := rig.Serve(t), rig.NewMountPoint(t)
	rig.Exec(t, "prlimit", "--memlock=16384:65536", rig.Binary, "mount", server.Source, m.Dir, "-o", server.Options).Succeed(t)
	limits := rig.Exec(t, "prlimit", "--memlock", "--noheadings", "--raw", "--output=soft,hard", fmt.Sprint("--pid=", m.Stats(t).PID))
	rig.Want(t, "the soft and the hard limit", limits.Succeed(t), "65536 65536\n")
}
