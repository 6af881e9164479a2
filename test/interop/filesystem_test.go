//go:build interop

package interop

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
)

// ganesha starts NFS-Ganesha on loopback, and returns its export and its NFS port. The export's directory "memory" is a tmpfs.
func ganesha(t *testing.T) (rig.Export, int) {
	port, dir := rig.LabGanesha.Port(), rig.PublicDir(t)
	memory := filepath.Join(dir, "memory")
	rig.Must(t, os.Mkdir(memory, 0o755))
	rig.Must(t, syscall.Mount("tmpfs", memory, "tmpfs", 0, ""))
	t.Cleanup(func() { rig.Must(t, syscall.Unmount(memory, syscall.MNT_DETACH)) })
	server := exec.Command(filepath.Join(rig.Repository(), "test/ganesha"), dir, fmt.Sprint(port))
	server.Stderr = os.Stderr
	ready, err := server.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGTERM)
		_ = server.Wait()
	})
	line, _ := bufio.NewReader(ready).ReadString('\n')
	rig.Want(t, "what Ganesha's script said", line, "ready\n")
	return rig.Export{Source: "127.0.0.1:/export", Options: fmt.Sprintf("proto=tcp,port=%d,mountport=%d,nlmport=%d", port, port+1, port+2)}, port
}

func features(version string) fscases.Feature {
	if version == "4.2" {
		return fscases.Users | fscases.Locks | fscases.Extras | fscases.Xattrs
	}
	return fscases.Users | fscases.Locks
}

func TestInteropFilesystemOnLinux(t *testing.T) {
	// The emulated disk is slow, so each family of versions meets it once.
	const disk = "/export"
	memory := inMemory(t, "512m")
	for _, c := range []struct{ version, protocol, path string }{
		{"3", "rdma", memory}, {"3", "tcp", disk}, {"4.1", "rdma", memory}, {"4.1", "tcp", memory}, {"4.2", "rdma", memory}, {"4.2", "tcp", disk},
	} {
		t.Run(c.version+" "+c.protocol, func(t *testing.T) { fscases.Run(t, rig.Knfsd(c.path, c.version, c.protocol), features(c.version)) })
	}
}

func TestInteropFilesystemOnGanesha(t *testing.T) {
	export, _ := ganesha(t)
	export.Source += "/memory" // On ext4, Ganesha 4.3 now and then answers SERVERFAULT for a file that is being replaced.
	for _, version := range []string{"3", "4.1", "4.2"} {
		// Debian's Ganesha has no extended attributes on a plain filesystem.
		t.Run(version, func(t *testing.T) { fscases.Run(t, export.With("vers="+version), features(version)&^fscases.Xattrs) })
	}
	for _, version := range []string{"3", "4.2"} {
		t.Run("checks "+version, func(t *testing.T) { runChecks(t, export, version) })
	}
}
