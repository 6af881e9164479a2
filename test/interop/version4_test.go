//go:build interop

package interop

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

// lease is the lab's.
const lease = 15 * time.Second

func lock(file *os.File) error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

func TestInteropSecureExportWithoutRoot(t *testing.T) {
	output := inLab(t, `export N; `+asTester+`bash -ec './rdmafs mount 192.0.2.1:/secure mnt; echo hello >mnt/$N; ./rdmafs unmount mnt'
		stat -c 'owned by %U' /srv/secure/$N; cat /srv/secure/$N`)
	rig.WantText(t, output, "NFS 4.2 over rdma (verbs on rxe0)", "owned by tester", "hello")
}

func TestInteropCopyStaysOnTheServer(t *testing.T) {
	m, name := rig.Knfsd("/export", "4.2", "rdma").Mount(t), rig.Name()
	lab(t, "run", "head -c 50M /dev/urandom >/srv/export/"+name)
	calls := m.Calls(t, func() { rig.Shell(t, m.Dir, fmt.Sprintf("cp %s %[1]s.copy", name)) })
	if calls["COPY"] == 0 || calls["READ"]+calls["WRITE"] > 0 {
		t.Errorf("the calls were %v", calls)
	}
	lab(t, "run", fmt.Sprintf("cd /srv/export; cmp %s %[1]s.copy && rm %[1]s*", name))
}

// delegated returns once reading a file costs no call. A server need not grant a delegation at the first open.
func delegated(t *testing.T, m *rig.Mount, name, contents string) {
	rig.Eventually(t, "reading costs no call", func() bool {
		return len(m.Calls(t, func() { rig.WantFile(t, m.Path(name), contents) })) == 0
	})
}

func TestInteropDelegationsAreRecalled(t *testing.T) {
	for _, protocol := range []string{"rdma", "tcp"} {
		t.Run(protocol, func(t *testing.T) {
			export, name := rig.Knfsd("/export", "4.2", protocol), rig.Name()
			reader, writer := export.Mount(t), export.Mount(t)
			rig.WriteFile(t, writer.Path(name), "old")
			delegated(t, reader, name, "old")
			began := time.Now()
			calls := reader.Calls(t, func() { rig.WriteFile(t, writer.Path(name), "newer") })
			t.Log("the write that recalled the delegation took", time.Since(began))
			rig.Want(t, "the number of delegations given back", calls["DELEGRETURN"], 1)
			rig.WantFile(t, reader.Path(name), "newer")
		})
	}
}

func TestInteropAnIdleMountKeepsItsLocks(t *testing.T) {
	t.Parallel() // It mostly waits.
	export, name := rig.Knfsd("/export", "4.2", "rdma"), rig.Name()
	idle := export.Mount(t)
	held := rig.Open(t, idle.Path(name), os.O_RDWR|os.O_CREATE)
	rig.Must(t, lock(held))
	// Nor do mounts of the same source, coming and going, cancel it.
	export.Mount(t).Unmount(t)
	time.Sleep(3 * lease)
	rig.WantError(t, lock(rig.Open(t, export.Mount(t).Path(name), os.O_RDWR)), syscall.EAGAIN)
	rig.WriteAt(t, held, 0, "still ours")
	rig.Must(t, held.Sync())
}

func TestInteropThePseudoRoot(t *testing.T) {
	m := rig.Knfsd("/", "4.2", "rdma").Mount(t)
	name := rig.Name()
	inodes := strings.Fields(rig.Shell(t, m.Dir, fmt.Sprintf("ls >/dev/null; touch export/%s squash/%[1]s; stat -c %%i . export squash */%[1]s; rm */%[1]s", name)))
	seen := map[string]bool{}
	for _, inode := range inodes {
		seen[inode] = true
	}
	rig.Want(t, "the number of distinct inodes", len(seen), 5)
}

func TestInteropACLs(t *testing.T) {
	rig.Shell(t, rig.Repository(), "test/install-packages nfs4-acl-tools")
	m := rig.Knfsd("/export", "4.2", "rdma").Mount(t)
	name := rig.Name()
	rig.WantText(t, rig.Shell(t, m.Dir, fmt.Sprintf("touch %s; nfs4_setfacl -a A::1500:rwa %[1]s; nfs4_getfacl %[1]s", name)), "A::1500:rwa", "OWNER@")
}
