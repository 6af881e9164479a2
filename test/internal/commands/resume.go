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

var movedMiB = regexp.MustCompile(`^rdmafs: in all: 1 files, ([\d.]+) MiB in `)

// Resume kills the copy of a large file on its way up, and interrupts that on its way down. The export is reached through the proxy,
// and between runs after each of the two.
func Resume(t *testing.T, export rig.Export, proxy *rig.Proxy, between func()) {
	// A copy has at most 64 MiB on its way, and records each 16 MiB. So by stopAt it has made a record.
	const sizeMiB, stopAt = 96, 84 << 20
	s := site{T: t, export: export, remote: strings.TrimSuffix(export.Source, "/") + "/" + rig.Name(), local: t.TempDir()}
	s.must("cp", "-r", s.local, s.remote)
	rig.WriteFile(t, s.local+"/up", rig.Noise(1, sizeMiB<<20))
	for _, c := range []struct {
		from, to string
		signal   syscall.Signal
	}{{s.local + "/up", s.at("f"), syscall.SIGKILL}, {s.at("f"), s.local + "/down", syscall.SIGTERM}} {
		var passed atomic.Int64
		proxy.SetFilter(func(_ bool, data []byte) bool { return passed.Add(int64(len(data))) < stopAt })
		process := exec.CommandContext(t.Context(), rig.Binary, "sync", c.from, c.to, "-o", export.Options)
		rig.Must(t, process.Start())
		rig.Eventually(t, "the copy is stalled", func() bool { return passed.Load() >= stopAt })
		rig.Must(t, process.Process.Signal(c.signal))
		rig.Want(t, "whether the copy failed", process.Wait() != nil, true)
		proxy.Cut()
		proxy.SetFilter(nil)
		between()
		rig.WantText(t, s.must("ls", "-A", c.to[:strings.LastIndex(c.to, "/")]), ".v1-")

		result := s.run("sync", "--progress", c.from, c.to)
		result.Succeed(t)
		lines := strings.Split(strings.TrimSpace(result.Stderr), "\n")
		summary := movedMiB.FindStringSubmatch(lines[len(lines)-1])
		if summary == nil {
			t.Fatalf("there is no summary: %s", result.Stderr)
		}
		if moved, _ := strconv.ParseFloat(summary[1], 64); moved > sizeMiB-16 {
			t.Errorf("the copy to %s began again: %s", c.to, result.Stderr)
		}
	}
	rig.Want(t, "what is on the server", s.must("ls", "-A", s.remote), "f\n")
	rig.Want(t, "what is here", rig.Shell(t, s.local, "cmp up down; ls -A"), "down\nup\n")
	s.must("rm", "-r", s.remote)
}
