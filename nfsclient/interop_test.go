//go:build interop

package nfsclient_test

import (
	"syscall"
	"testing"

	"rdmafs/internal/test/rig"
)

func TestInteropOnLinux(t *testing.T) {
	for _, version := range []string{"3", "4.2"} {
		t.Run(version, func(t *testing.T) {
			export := rig.Knfsd("/export", version, "rdma")
			behaviour(t, dial(t, export.Source, export.Options))

			export = rig.Knfsd("/readonly", version, "rdma")
			readOnly := dial(t, export.Source, export.Options)
			rig.WantError(t, failure(readOnly.Create(t.Context(), rig.Name())), syscall.EROFS)
		})
	}
}
