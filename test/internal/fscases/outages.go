package fscases

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"rdmafs/internal/test/rig"
)

// CutAtRandom cuts a mount's connection at seeded points, RDMAFS_TEST_CUTS times or else
// the given number. Nothing may be lost, and nothing may be left held afterwards.
func CutAtRandom(t *testing.T, m *rig.Mount, proxy *rig.Proxy, cuts int) {
	cuts, _ = strconv.Atoi(cmp.Or(os.Getenv("RDMAFS_TEST_CUTS"), strconv.Itoa(cuts)))
	rig.WriteFile(t, m.Path(rig.Name()), "warm")
	before := m.Stats(t)
	random := rand.New(rand.NewPCG(7, 7))
	UnderLoad(t, m, func() {
		for cut := int64(1); cut <= int64(cuts) && !t.Failed(); cut++ {
			// Each connection gets far enough to answer something, or the back-off would only grow.
			proxy.CutAfter(3000 + random.Int64N(1<<(8+random.IntN(14))))
			rig.Eventually(t, "the connection is cut", func() bool { return proxy.Cuts.Load() >= cut || t.Failed() })
		}
	})
	rig.Eventually(t, "the daemon is back at its baseline", func() bool {
		now := m.Stats(t)
		link := now.Connections[0]
		return link.State == "connected" && link.InFlight.Load() == 0 && link.Exposed.Load() == 0 && now.Process.BufferBytes == 0 &&
			now.Process.Goroutines <= before.Process.Goroutines+2 && now.Process.Descriptors <= before.Process.Descriptors
	})
	after := m.Stats(t)
	t.Logf("%d cuts, %d calls, %d resent; before %+v, after %+v", proxy.Cuts.Load(), after.RPC.Calls.Load(), after.RPC.Retransmits.Load(), before.Process, after.Process)
}

// AwaitTraffic waits until calls flow over the connection with the given index.
func AwaitTraffic(t *testing.T, m *rig.Mount, index int) {
	t.Helper()
	start := m.Stats(t).Connections[index].Received.Messages.Load()
	rig.Eventually(t, fmt.Sprint("connection ", index, " carries calls"), func() bool {
		return t.Failed() || m.Stats(t).Connections[index].Received.Messages.Load() > start+50
	})
}

// FailOver takes away a mount's RDMA path under load, and gives it back.
func FailOver(t *testing.T, m *rig.Mount, rdma *rig.Proxy, whileOnTCP func()) {
	UnderLoad(t, m, func() {
		AwaitTraffic(t, m, 0)
		rdma.Down()
		AwaitTraffic(t, m, 1)
		whileOnTCP()
		rdma.Up(t)
		AwaitTraffic(t, m, 0)
	})
	rig.Eventually(t, "TCP is on standby again", func() bool { return m.Stats(t).Connections[1].State == "standby" })
}
