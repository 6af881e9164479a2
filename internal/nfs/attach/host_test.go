package attach

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"rdmafs/internal/stats"
	"rdmafs/internal/test/rig"
)

const clusterSource = "cluster.test.:/"

// nodes gives each target a loopback address of its own, all on one port.
func nodes(t *testing.T, targets ...string) (all []*rig.Proxy) {
	port := "0"
	for i, target := range targets {
		all = append(all, rig.NewProxyAt(t, fmt.Sprint("127.0.0.", i+1), port, target))
		port = all[0].Port
	}
	return all
}

// awaitPaths waits until so many paths are up and have each connected so often, and returns where they lead.
func awaitPaths(t *testing.T, export *Export, paths int, connects int64) string {
	var remotes []string
	rig.Eventually(t, "the paths are up", func() bool {
		remotes = nil
		for _, c := range export.client.Connections() {
			if c.State == "connected" && c.Connects >= connects {
				remotes = append(remotes, c.Protocol+" "+netip.MustParseAddrPort(c.Remote).Addr().String())
			}
		}
		return len(remotes) == paths
	})
	return strings.Join(slices.Compact(remotes), ", ")
}

func TestAMountStaysWithItsNodeUntilThatFails(t *testing.T) {
	lookups := rotateNames(t, 3)
	overTCP, overRDMA := serve(t)
	cluster, services := nodes(t, overRDMA, overRDMA, overRDMA), nodes(t, overTCP, overTCP, overTCP)
	target, _ := newTarget(t, clusterSource, "vers=3,proto=rdma,nconnect=3,port=%s,mountport=%s,nlmport=%[2]s", cluster[0].Port, services[0].Port)
	export := mustAttach(t, target)
	rig.Want(t, "the first node", awaitPaths(t, export, 3, 1), "rdma 127.0.0.1")
	cluster[0].Cut()
	rig.Want(t, "the node after a cut", awaitPaths(t, export, 3, 2), "rdma 127.0.0.1")
	rig.Want(t, "the number of lookups", lookups.Load(), 1)

	cluster[0].Down()
	services[0].Down()
	if moved := awaitPaths(t, export, 3, 3); moved != "rdma 127.0.0.2" && moved != "rdma 127.0.0.3" {
		t.Errorf("the paths went to %s", moved)
	}
	rig.Must(t, export.CheckLocks(t.Context()))
}

func TestTheStandbyGoesToTheSameNode(t *testing.T) {
	lookups := rotateNames(t, 200)
	overTCP, overRDMA := serve(t)
	fast, slow := nodes(t, overRDMA)[0], nodes(t, overTCP, overTCP, overTCP)[0]
	target, _ := newTarget(t, clusterSource, "vers=3,rdmaport=%s,port=%s,mountport=%[2]s", fast.Port, slow.Port)
	export := mustAttach(t, target)
	fast.Down()
	rig.Eventually(t, "the standby is up", func() bool { return export.client.Connections()[1].State == "connected" })
	rig.Want(t, "its node", awaitPaths(t, export, 1, 1), "tcp 127.0.0.1")
	if lookups.Load() == 1 {
		t.Error("RDMA did not look for another node")
	}
}

func TestAMountDoesNotMoveToANodeWithoutItsExport(t *testing.T) {
	rotateNames(t, 2)
	overTCP, overRDMA := serve(t)
	_, stranger := serve(t)
	cluster := nodes(t, overRDMA, stranger)
	target, _ := newTarget(t, clusterSource, "vers=3,proto=rdma,port=%s,mountport=%s", cluster[0].Port, overTCP)
	export := mustAttach(t, target)
	cluster[0].Down()
	var path stats.Connection
	rig.Eventually(t, "the other node has been tried", func() bool {
		path = export.client.Connections()[0]
		return path.Connects > 1 || strings.Contains(path.LastError, "does not serve the export")
	})
	cluster[0].Up(t)
	rig.Want(t, "the node", awaitPaths(t, export, 1, 2), "rdma 127.0.0.1")
}

func TestEveryAddressOfANameIsTriedBetweenTriesOfTheOldOne(t *testing.T) {
	address := func(n byte) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, n}) }
	v := &visitor{host: &host{home: address(1), lookUp: func(context.Context) ([]netip.Addr, error) {
		return []netip.Addr{address(1), address(2), address(3)}, nil
	}}}
	for _, want := range []byte{1, 2, 1, 3, 1, 2} {
		got, err := v.next(t.Context())
		rig.Must(t, err)
		rig.Want(t, "the address", got, address(want))
		v.failed(got)
	}
}
