//go:build interop

package interop

import (
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/commands"
)

func TestInteropPathCommands(t *testing.T) {
	memory := inMemory(t, "256m")
	onGanesha, _ := ganesha(t)
	for _, version := range []string{"3", "4.2"} {
		t.Run("knfsd "+version, func(t *testing.T) {
			commands.Run(t, rig.Knfsd(memory, version, "rdma"), commands.Features{Xattrs: version == "4.2", SetID: true})
		})
	}
	t.Run("Ganesha 4.2", func(t *testing.T) {
		commands.Run(t, onGanesha.With("vers=4.2"), commands.Features{SetID: true, NoLinkTimes: true})
	})
}

func TestInteropAnUnreadableFileIsNamedAndTheRestAreCopied(t *testing.T) {
	name := rig.Name()
	lab(t, "run", "mkdir /srv/export/"+name+"; cd $_; echo 1 | tee a secret own z; chmod 600 secret; chown 4242 own; chmod 0 own")
	for _, version := range []string{"3", "4.2"} {
		export, local := rig.Knfsd("/export/"+name, version, "rdma"), rig.PublicDir(t)
		rig.Shell(t, local, "chmod 777 .")
		result := rig.Exec(t, "setpriv", "--reuid=4242", "--regid=4242", "--clear-groups", rig.Binary, "cp", "-r", export.Source+"/.", local, "-o", export.Options)
		rig.Want(t, "the status", result.Status, 1)
		rig.WantText(t, result.Stderr, `secret": permission denied`, `own": permission denied`)
		rig.Want(t, "the copies", rig.Shell(t, local, "ls -A"), "a\nz\n")
	}
}
