//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"testing"

	"rdmafs/internal/test/rig"
)

// These tests mount inside the lab or in namespaces of their own, because the layouts name addresses that exist only there.

func TestInteropFlexibleFilesOnLinux(t *testing.T) {
	for name, c := range map[string]struct{ address, options, way string }{
		"tcp":       {"127.0.0.1", "proto=tcp,vers=4.1", "tcp to 127.0.0.1:2049"},
		"verbs":     {devices["rxe"], "proto=rdma,provider=verbs", "rdma (verbs on rxe0) to 192.0.2.1:20049"},
		"under TLS": {"localhost", "xprtsec=tls,tls_ca=/mnt/lab/ca.pem", "tcp to 127.0.0.1:2049"},
	} {
		t.Run(name, func(t *testing.T) {
			said := inLab(t, fmt.Sprintf(`head -c 6000001 /dev/urandom >data; there=/srv/pnfs/$N; install -d -o tester $there
				install -m 644 -o tester data $there/public; install -m 600 -o tester data $there/private
				cat >job <<-'END'
					ulimit -l 8192
					./rdmafs doctor $1 -o $2; ./rdmafs mount $1 mnt -o $2,logfile=log
					cp data mnt/written; cmp data mnt/public; ./rdmafs stats mnt; echo "so far: [$(cat log)]"
					cmp data mnt/private; ./rdmafs unmount mnt; cat log
					./rdmafs cp -o $2 data $1/copied
				END
				%s sh -e job %s:/pnfs/$N %s; cmp data $there/written; cmp data $there/copied`, asTester, c.address, c.options))
			// The server names a user who may not read, so that only the group's rights count.
			rig.WantText(t, said, "ok    Data server      "+c.way, "connected, "+c.way, "read     5.7 MiB", "written  5.7 MiB", "so far: []",
				"permission denied (NFS status 13); data goes through the metadata server")
		})
	}
}

// No file is removed: Ganesha 6.5 on GlusterFS crashes at that, with or without pNFS.
func TestInteropFilesLayoutOnGanesha(t *testing.T) {
	dir := rig.PublicDir(t)
	rig.WriteFile(t, filepath.Join(dir, "data"), rig.Noise(1, 6_000_001))
	said := rig.Exec(t, filepath.Join(rig.Repository(), "test/gluster"), "sh", "-ec", `cd $1; mkdir mnt; rdmafs=$0
		for port in 2049 3049; do
			source=198.51.100.1:/export options=proto=tcp,port=$port,soft,timeo=200
			$rdmafs mount $source mnt -o $options,logfile=log
			cp data mnt/$port; cmp data $BRICK/$port; $rdmafs cp -o $options data $source/copied$port; cmp data mnt/copied$port
			$rdmafs stats mnt | grep -A3 '^Data server' | tr -s ' \n' ' '; echo "from $port: [$(cat log)]"
			if [ $port = 3049 ]; then
				{ head -c 4M data; sleep 1; kill -9 $DATA_SERVER; tail -c +4194305 data; } >mnt/outlived
				cmp data $BRICK/outlived; cat log
			fi
			$rdmafs unmount mnt
		done`, rig.Binary, dir).Succeed(t)
	const direct = "connected, tcp to 198.51.100.1:2049 read 5.7 MiB written 5.7 MiB errors 0 from "
	rig.WantText(t, said, direct+"2049: []", direct+"3049: []", "data goes through the metadata server")
}

// No foreign server here stripes, mirrors, recalls or fences. So the one that the other tests use for that is checked by Linux's client.
func TestInteropLinuxAgreesWithTheTestCluster(t *testing.T) {
	said := inLab(t, "./nfs4server.test -test.v -test.run LinuxsClient", testBinary(t, "internal/test/nfs4server"))
	rig.WantText(t, said, "--- PASS: TestLinuxsClient ")
}
