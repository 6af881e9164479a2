package attach

import (
	"net/netip"
	"testing"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/pnfs/layout"
	"rdmafs/internal/options"
	"rdmafs/internal/stats"
	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
)

func TestWhereALayoutMayLead(t *testing.T) {
	for _, c := range []struct {
		mounted, to string
		admitted    bool
	}{
		{"192.0.2.1", "192.0.2.2:2049", true},
		{"127.0.0.1", "127.0.0.2:2049", true},
		{"192.0.2.1", "127.0.0.1:2049", false},
		{"192.0.2.1", "[::1]:2049", false},
		{"192.0.2.1", "0.0.0.0:2049", false},
		{"192.0.2.1", "224.0.0.1:2049", false},
		{"192.0.2.1", "192.0.2.2:0", false},
		{"2001:db8::1", "192.0.2.2:2049", false},
	} {
		mounted := netip.MustParseAddr(c.mounted)
		target := &Target{Settings: options.Server{IPv6Only: mounted.Is6()}}
		err := target.admitDataServer(mounted, layout.Address{AddrPort: netip.MustParseAddrPort(c.to)})
		rig.Want(t, "from "+c.mounted+", that "+c.to+" is admitted", err == nil, c.admitted)
	}
}

func TestDataServersAreConnectedOnDemandAndLeftWhenIdle(t *testing.T) {
	defer func(usual time.Duration) { dataServerIdleLimit = usual }(dataServerIdleLimit)
	dataServerIdleLimit = time.Millisecond
	for _, files := range []bool{false, true} {
		cluster := nfs4server.NewCluster(t, nfs4server.Layout{Files: files, Stripes: 2, Unit: 4 << 20})
		target, _ := newTarget(t, cluster.Source, "%s", cluster.Options)
		export := mustAttach(t, target)
		created, err := export.Ops.Create(t.Context(), nil, nfs.Name{Dir: export.Ops.Root().Handle, Name: "f"}, nfs.NewFile{Mode: 0o644})
		rig.Must(t, err)
		written, err := created.File.Write(t.Context(), 1<<20, buf.Wrap([]byte("data")), false)
		rig.Must(t, err)
		rig.Eventually(t, "both data servers are idle", func() bool {
			var report stats.Report
			export.Describe(&report)
			return report.DataServers[0].State+report.DataServers[1].State == "idleidle"
		})
		committed, _, err := created.File.Commit(t.Context())
		rig.Must(t, err)
		rig.Want(t, "the verifier after a new connection", committed, written.Verifier)
		rig.Want(t, "the bytes through the metadata server", cluster.Proxied(), 0)
		rig.Must(t, created.File.Close(t.Context()))
	}
}
