//go:build interop

// Package interop tests the built binary against other people's servers and clients. Run it with `make test-interop`.
package interop

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// The lab's addresses, which exist only inside it.
var devices = map[string]string{"rxe": "192.0.2.1", "siw": "10.0.2.15"}

// asTester runs a command in the lab as an ordinary user.
const asTester = "setpriv --reuid 1500 --regid 1500 --clear-groups "

// lab runs the lab's script, which must succeed.
func lab(t *testing.T, args ...string) string {
	t.Helper()
	return rig.Exec(t, filepath.Join(rig.Repository(), "test/lab/lab"), args...).Succeed(t)
}

func shared(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("LAB_STATE"), "/var/tmp/rdma-lab"), "share", name)
}

// inLab runs a script as root in the lab, in a new directory that holds the binary as
// ./rdmafs, the given files, and the empty directory mnt. $N is a name that nothing has.
func inLab(t *testing.T, script string, files ...string) string {
	t.Helper()
	name := rig.Name()
	rig.Must(t, os.Mkdir(shared(name), 0o755))
	defer os.RemoveAll(shared(name))
	rig.Exec(t, "cp", append(files, rig.Binary, shared(name))...).Succeed(t)
	return lab(t, "run", fmt.Sprintf(`set -e; N=%s; cp -r /mnt/lab/$N /tmp; cd /tmp/$N; mkdir mnt; chown -R tester .
		trap 'cd /; grep -o " /tmp/$N/[^ ]*" /proc/mounts | xargs -r umount -l; rm -rf /tmp/$N /srv/*/$N' EXIT
		%s`, name, script))
}

// testBinary compiles a package's tests, to run them in the lab.
func testBinary(t *testing.T, pkg string) string {
	binary := filepath.Join(t.TempDir(), filepath.Base(pkg)+".test")
	rig.Shell(t, rig.Repository(), fmt.Sprintf("CGO_ENABLED=0 go test -tags interop -c -o %s ./%s", binary, pkg))
	return binary
}

// serverCounter returns one of the kernel's RPC-over-RDMA counters in the lab.
func serverCounter(t *testing.T, name string) int {
	n, err := strconv.Atoi(strings.TrimSpace(lab(t, "run", "cat /proc/sys/sunrpc/svc_rdma/rdma_stat_"+name)))
	rig.Must(t, err)
	return n
}
