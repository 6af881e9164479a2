package mount

import (
	"compress/gzip"
	"io"
	"os/exec"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

func TestStatsFormats(t *testing.T) {
	m := rig.Serve(t).Over("rdma").Mount(t)
	rig.WriteFile(t, m.Path("file"), "hello")
	rig.WantText(t, rig.Run(t, "stats", "--prometheus", m.Dir).Succeed(t), `rdmafs_cache_bytes_written_total{mount_point="`+m.Dir+`"} 5`+"\n")
	rig.WantText(t, rig.Run(t, "stats", "--mountstats", m.Dir).Succeed(t), "mounted on "+m.Dir+" with fstype nfs ", "bytes:\t0 5 ", "xprt:\trdma ")
	for _, flags := range [][2]string{{"--json", "--prometheus"}, {"--json", "--mountstats"}, {"--mountstats", "--prometheus"}} {
		rig.Run(t, "stats", m.Dir, flags[0], flags[1]).FailInOneLine(t, 1, "only one of")
	}
}

func TestProfiles(t *testing.T) {
	m := rig.Serve(t).Mount(t)
	for args, mention := range map[string]string{
		"cpu --seconds 0.01": "cpu", "mutex --seconds 0.01": "contentions", "block --seconds 0.01": "contentions",
		"heap": "inuse_space", "goroutine": "control.takeProfile",
	} {
		packed := rig.Run(t, append([]string{"stats", m.Dir, "--profile"}, strings.Fields(args)...)...).Succeed(t)
		reader, err := gzip.NewReader(strings.NewReader(packed))
		rig.Must(t, err)
		profile, err := io.ReadAll(reader)
		rig.Must(t, err)
		rig.WantText(t, string(profile), mention)
	}
	for args, says := range map[string]string{
		"--profile disk": "one of cpu,", "--profile cpu --json": "only one of", "--seconds 1": "goes with", "--profile heap --seconds 1": "goes with",
		"--profile cpu --seconds 0": "more than 0", "--profile cpu --seconds NaN": "more than 0", "--profile cpu --seconds 3601": "up to 3600",
	} {
		rig.Run(t, append([]string{"stats", m.Dir}, strings.Fields(args)...)...).FailInOneLine(t, 1, says)
	}

	var complaint strings.Builder
	command := exec.Command(rig.Binary, "stats", m.Dir, "--profile", "heap")
	_, command.Stdout = terminal(t)
	command.Stderr = &complaint
	_ = command.Run()
	rig.Result{Stderr: complaint.String(), Status: command.ProcessState.ExitCode()}.FailInOneLine(t, 1, ">heap.pprof")
}
