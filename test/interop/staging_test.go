//go:build interop

package interop

import (
	"strconv"
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/commands"
)

func TestInteropStagingAgreesWithRsyncAndCoreutils(t *testing.T) {
	rig.NeedPrograms(t, "rsync")
	t.Run("serve", func(t *testing.T) {
		server := rig.Serve(t)
		commands.CompareStaging(t, server.Export, server.Dir, 60)
	})
	t.Run("knfsd", func(t *testing.T) {
		export := rig.Knfsd(inMemory(t, "256m"), "4.2", "rdma")
		commands.CompareStaging(t, export, export.With("noac,lookupcache=none").Mount(t).Dir, 2)
	})
}

func TestInteropALargeCopyIsResumed(t *testing.T) {
	proxy := rig.NewProxy(t, strconv.Itoa(rig.LabRDMA.Port()))
	commands.Resume(t, rig.Knfsd(inMemory(t, "256m"), "4.2", "rdma").With("port="+proxy.Port), proxy, func() {})
}

// A project's directory often has a default ACL, which lets colleagues read what is put there.
func TestInteropSyncLeavesTheDestinationsACLsAsRsyncDoes(t *testing.T) {
	dir := t.TempDir()
	rig.Shell(t, dir, "mkdir -p from/d ours theirs; echo 1 >from/d/f; setfacl -m u:4242:rx,d:u:4242:rx ours theirs; rsync -aH from/ theirs")
	rig.Run(t, "sync", dir+"/from/", dir+"/ours").Succeed(t)
	rig.Want(t, "the ACLs", rig.Shell(t, dir+"/ours", "getfacl -R ."), rig.Shell(t, dir+"/theirs", "getfacl -R ."))
}
