package mount

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"rdmafs/internal/test/rig"
)

func TestAReadThatFindsNothingKeepsNoBuffer(t *testing.T) {
	server := rig.Serve(t)
	m := server.Mount(t)
	onServer := filepath.Join(server.Dir, "file")
	rig.WriteFile(t, onServer, "soon gone")
	file := rig.Open(t, m.Path("file"), os.O_RDONLY)
	rig.Must(t, os.Truncate(onServer, 0))
	if _, err := io.ReadAll(file); err != nil {
		t.Fatal(err)
	}
	rig.Must(t, file.Close())
	rig.Eventually(t, "the daemon holds no buffer", func() bool { return m.Stats(t).Process.BufferBytes == 0 })
}
