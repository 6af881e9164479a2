//go:build interop

package interop

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
)

// openFuse starts a script in a mount namespace of its own, and in the directory $0, so that any user can mount there.
const openFuse = `mount -t tmpfs none "$0"; cd "$0"; mkdir -m 777 mnt; mknod -m 666 fuse c 10 229; mount --bind fuse /dev/fuse; `

// withDirectory returns a function that runs a script where the C library, and no file, has the accounts of
// nss_directory.c. The script runs in a mount of the export, and both are started through the command as.
func withDirectory(t *testing.T) func(t *testing.T, export rig.Export, as, script string) string {
	dir := rig.PublicDir(t)
	rig.Shell(t, dir, `cc -shared -fPIC -o libnss_directory.so.2 `+rig.Repository()+`/test/interop/testdata/nss_directory.c
		printf 'passwd: directory files\ngroup: directory files\nhosts: files\n' >nsswitch.conf
		printf '[General]\nDomain = lab\n' >idmapd.conf`)
	return func(t *testing.T, export rig.Export, as, script string) string {
		prepare := openFuse + fmt.Sprintf(`mount -t overlay -o lowerdir=%s:/etc none /etc
			LD_LIBRARY_PATH=%[1]s exec %s bash -ec "$@"`, dir, as)
		const session = `"$0" mount $1 mnt -o $2; trap '"$0" unmount mnt' EXIT; (cd mnt; eval "$3")`
		return rig.Exec(t, "unshare", "-m", "sh", "-ec", prepare, rig.PublicDir(t), session, rig.Binary, export.Source, export.Options, script).Succeed(t)
	}
}

// A proxy makes Linux's server one that deals in names alone. The name takes the place of a number of its length.
func TestInteropOwnersInADirectoryService(t *testing.T) {
	const named, numbered = "tester@lab", "1500000001"
	toServer := strings.NewReplacer(named, numbered, "\x0570001", "\x05wrong", "\x0570002", "\x05wrong")
	fromServer := strings.NewReplacer(numbered, named)
	proxy := rig.NewProxy(t, strconv.Itoa(rig.LabTCP.Port()))
	proxy.SetFilter(func(isCall bool, data []byte) bool {
		copy(data, map[bool]*strings.Replacer{true: toServer, false: fromServer}[isCall].Replace(string(data)))
		return true
	})
	name := scratchName(t)
	lab(t, "run", fmt.Sprintf("mkdir /srv/export/%s; cd /srv/export/%[1]s; touch theirs given; chown %s:%[2]s theirs", name, numbered))
	export := rig.Knfsd("/export/"+name, "4.2", "tcp").With("port=" + proxy.Port)
	rig.Want(t, "the owners here", withDirectory(t)(t, export, "", "stat -c %u:%g theirs; chown 70001:70002 given"), "70001:70002\n")
	rig.Want(t, "the owners there", lab(t, "run", "stat -c %u:%g /srv/export/"+name+"/given"), numbered+":"+numbered+"\n")
}

func TestInteropGroupsInAUserNamespace(t *testing.T) {
	name, run := scratchName(t), withDirectory(t)
	lab(t, "run", fmt.Sprintf(`mkdir /srv/export/%s; cd /srv/export/%[1]s
		for group in 71000 71099 71100; do echo $group >$group; chgrp $group $group; chmod 640 $group; done`, name))
	onBothVersions(t, "/export/"+name, func(t *testing.T, export rig.Export, _ fscases.Feature) {
		for _, unshare := range []string{"unshare -Urm", "unshare -Ucm --keep-caps"} {
			for groups, readable := range map[string]string{
				"--init-groups":  "71000\n71099\n",
				"--clear-groups": "",
				// The groups that are held cannot be told from those that were dropped.
				"--groups 70002,71001": "",
				// There are as many as are listed, but they lie below the primary group.
				"--groups $(seq -s, 60000 60099),70002": "",
			} {
				said := run(t, export, fmt.Sprintf("setpriv --reuid 70001 --regid 70002 %s %s", groups, unshare), "cat * || true")
				rig.Want(t, fmt.Sprintf("what can be read after %s and %s", groups, unshare), said, readable)
			}
		}
	})
}
