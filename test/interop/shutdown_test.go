//go:build interop

package interop

import (
	"testing"

	"rdmafs/internal/test/rig"
)

// The script runs systemd in namespaces of its own in the lab, and powers it off while programs use the mounts.
func TestInteropRootsMountsOutlastProgramsAtShutdown(t *testing.T) {
	needPackages(t, "systemd dbus")
	for login, uid := range map[string]string{"root": "0", "user": "1000"} {
		t.Run(login, func(t *testing.T) {
			rig.Want(t, "the outcome", inLab(t, "bash shutdown.sh $N "+uid, "testdata/shutdown.sh"), `daemons left when the network stops: 0
service: begun
service: saved
session-by-hand: begun
session-by-hand: saved
session-fstab: begun
session-fstab: saved
`)
		})
	}
}
