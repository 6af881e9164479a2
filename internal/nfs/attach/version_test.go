package attach

import (
	"fmt"
	"testing"

	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
)

// serveUpTo starts a TCP server that has version 3 and the minor versions up to lastMinor, and returns the options that reach it.
func serveUpTo(t *testing.T, lastMinor uint32) string {
	procedures, release, err := nfs4server.Procedures(t.TempDir(), lastMinor)
	rig.Must(t, err)
	t.Cleanup(release)
	return fmt.Sprintf("nolock,rdmaport=%s,port=%d,mountport=%[2]d", closedPort(t), serveOnly(t, procedures...))
}

func TestTheNewestVersionThatBothSidesAllowIsChosen(t *testing.T) {
	for _, c := range []struct {
		lastMinor   uint32
		asked, want string
	}{
		{2, "", "4.2"}, {1, "", "4.1"}, {0, "", "3"},
		{2, "vers=4", "4.2"}, {1, "vers=4", "4.1"}, {2, "vers=4.1", "4.1"}, {2, "vers=3", "3"},
	} {
		target, _ := newTarget(t, "127.0.0.1:/", "%s,%s", serveUpTo(t, c.lastMinor), c.asked)
		rig.Want(t, fmt.Sprintf("the version for %q on a server up to 4.%d", c.asked, c.lastMinor), mustAttach(t, target).Ops.Limits().Version, c.want)
	}
}

func TestAVersionThatWasAskedForIsNotReplaced(t *testing.T) {
	overTCP, _ := serve(t)
	for options, says := range map[string][]string{
		serveUpTo(t, 1) + ",vers=4.2":                           {"does not have NFS version 4.2:", "drop vers="},
		serveUpTo(t, 0) + ",vers=4":                             {"does not have NFS version 4.2 or 4.1:", "drop vers="},
		"vers=4,rdmaport=" + closedPort(t) + ",port=" + overTCP: {"it has version 3, so use vers=3"},
	} {
		target, _ := newTarget(t, "127.0.0.1:/", "%s", options)
		_, err := target.Attach(t.Context())
		rig.WantText(t, fmt.Sprint(err), says...)
	}
}
