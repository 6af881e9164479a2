package commands

import (
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"rdmafs/internal/test/rig"
)

var (
	movedMiB      = regexp.MustCompile(`^rdmafs: in all: 1 files, ([\d.]+) MiB in `)
	recordedBytes = regexp.MustCompile(`\.v1-.*-(\d+)$`)
)

const (
	largeMiB = 96
	stallAt  = 84 << 20
	// leastRecordMiB is after how much a copy makes its first record.
	leastRecordMiB = 16
)

// stall runs a copy until the proxy has passed most of it, and then sends it a signal.
func (s site) stall(proxy *rig.Proxy, from, to string, signal syscall.Signal) {
	var passed atomic.Int64
	proxy.SetFilter(func(_ bool, data []byte) bool { return passed.Add(int64(len(data))) < stallAt })
	process := exec.CommandContext(s.Context(), rig.Binary, "sync", from, to, "-o", s.export.Options)
	rig.Must(s, process.Start())
	rig.Eventually(s, "the copy is stalled", func() bool { return passed.Load() >= stallAt })
	rig.Must(s, process.Process.Signal(signal))
	rig.Want(s, "whether the copy failed", process.Wait() != nil, true)
	proxy.Cut()
	proxy.SetFilter(nil)
}

// hasRecord reports whether a directory has a part that is worth resuming. It removes any other.
func (s site) hasRecord(dir string) bool {
	for name := range strings.FieldsSeq(s.must("ls", "-A", dir)) {
		if record := recordedBytes.FindStringSubmatch(name); record != nil {
			if committed, _ := strconv.Atoi(record[1]); committed >= leastRecordMiB<<20 {
				return true
			}
		}
		if strings.HasPrefix(name, ".rdmafs-part-") {
			s.must("rm", dir+"/"+name)
		}
	}
	return false
}

// Resume kills the copy of a large file on its way up, and interrupts that on its way down. The export is reached through the proxy,
// and between runs after each of the two.
func Resume(t *testing.T, export rig.Export, proxy *rig.Proxy, between func()) {
	s := site{T: t, export: export, remote: strings.TrimSuffix(export.Source, "/") + "/" + rig.Name(), local: t.TempDir()}
	s.must("cp", "-r", s.local, s.remote)
	rig.WriteFile(t, s.local+"/up", rig.Noise(1, largeMiB<<20))
	for _, c := range []struct {
		from, to string
		signal   syscall.Signal
	}{{s.local + "/up", s.at("f"), syscall.SIGKILL}, {s.at("f"), s.local + "/down", syscall.SIGTERM}} {
		// On a busy machine, an early write can lag so far behind that nothing has been recorded.
		for tries := 1; ; tries++ {
			s.stall(proxy, c.from, c.to, c.signal)
			between()
			if s.hasRecord(c.to[:strings.LastIndex(c.to, "/")]) {
				break
			} else if tries == 5 {
				t.Fatalf("the copy to %s leaves no record", c.to)
			}
		}
		result := s.run("sync", "--progress", c.from, c.to)
		result.Succeed(t)
		lines := strings.Split(strings.TrimSpace(result.Stderr), "\n")
		summary := movedMiB.FindStringSubmatch(lines[len(lines)-1])
		if summary == nil {
			t.Fatalf("there is no summary: %s", result.Stderr)
		}
		if moved, _ := strconv.ParseFloat(summary[1], 64); moved > largeMiB-leastRecordMiB {
			t.Errorf("the copy to %s began again: %s", c.to, result.Stderr)
		}
	}
	rig.Want(t, "what is on the server", s.must("ls", "-A", s.remote), "f\n")
	rig.Want(t, "what is here", rig.Shell(t, s.local, "cmp up down; ls -A"), "down\nup\n")
	s.must("rm", "-r", s.remote)
}
