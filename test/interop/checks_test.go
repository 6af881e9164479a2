//go:build interop

package interop

import (
	"path/filepath"
	"runtime"
	"testing"

	"rdmafs/internal/test/rig"
)

// runChecks runs the scripts of test/checks that hold no timings, on two mounts of Ganesha, which has no extended attributes.
func runChecks(t *testing.T, export rig.Export, version string) {
	rig.NeedPrograms(t, "/usr/bin/python3", "git", "gcc")
	export = export.With("allow_other,vers=" + version)
	args := []string{export.Mount(t).Dir, export.Mount(t).Dir, "-extended_attributes"}
	if version != "4.2" {
		args = append(args, "-sparse_files")
	}
	if runtime.GOARCH != "amd64" {
		args = append(args, "-listing_by_a_32_bit_program")
	}
	for _, script := range []string{"programs", "reported"} {
		t.Run(script, func(t *testing.T) {
			rig.Exec(t, filepath.Join(rig.Repository(), "test/checks", script), args...).Succeed(t)
		})
	}
}
