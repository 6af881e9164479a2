package mount

import (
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
