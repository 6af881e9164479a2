//go:build interop

package nfs4server

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/test/rig"
)

// TestLinuxsClient runs in the lab. Linux stripes the flexible file layout only from 6.18 on, so that case is for a newer lab.
func TestLinuxsClient(t *testing.T) {
	const unit = 64 << 10
	layouts := map[string]Layout{
		"mirrors":    {Stripes: 1, Mirrors: 2, Unit: unit},
		"dense":      {Files: true, Dense: true, Stripes: 3, Unit: unit},
		"sparse":     {Files: true, Stripes: 3, Unit: unit},
		"one commit": {Files: true, CommitThroughMDS: true, Stripes: 2, Unit: unit},
	}
	var major, minor int
	_, err := fmt.Sscanf(rig.Shell(t, "/", "uname -r"), "%d.%d", &major, &minor)
	if rig.Must(t, err); major*100+minor >= 618 {
		layouts["flexible stripes"] = Layout{Stripes: 3, Mirrors: 2, Unit: unit}
	}
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			c, dir, data := NewCluster(t, layout), t.TempDir(), rig.Noise(1, 1<<20+unit+5)
			mount := "mount -t nfs -o vers=4.1,soft,retry=0,port=" + c.Port + " 127.0.0.1:/ " + dir
			rig.Shell(t, "/", mount)
			defer rig.Shell(t, "/", "umount -l "+dir)
			file := rig.Open(t, filepath.Join(dir, "f"), os.O_CREATE|os.O_WRONLY)
			store := func(from, to int) {
				rig.WriteAt(t, file, int64(from), data[from:to])
				rig.Must(t, file.Sync())
			}
			store(0, 4*unit)
			c.WantDurable(t, "f", data[:4*unit])

			c.Recall(t, false)
			rig.Eventually(t, "the layout is back", func() bool { return c.Layouts() == 0 })
			store(4*unit, 8*unit)
			c.AnnounceChange(t, c.DataServers[0])
			if !layout.Files {
				c.Fence()
			}
			store(8*unit, len(data))
			rig.Must(t, file.Close())
			c.WantDurable(t, "f", data)
			if !layout.Files {
				rig.Want(t, "the status that was reported", c.Failures()[0].DeStatus, v4.NFS4ERR_ACCESS)
			}

			rig.Shell(t, "/", "umount "+dir+"; "+mount)
			rig.WantFile(t, filepath.Join(dir, "f"), data)
			rig.Want(t, "the bytes through the metadata server", c.Proxied(), 0)
		})
	}
}
