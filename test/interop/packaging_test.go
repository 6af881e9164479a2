//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

func needPackages(t *testing.T, names string) {
	rig.Shell(t, rig.Repository(), "test/install-packages "+names)
}

// onScratchSystem runs a script as root in a directory of its own. What it changes in
// /etc, /usr and /var lands under $CHANGES, and ends with it, as its mounts do.
func onScratchSystem(t *testing.T, script string, args ...string) string {
	t.Helper()
	rig.NeedRoot(t)
	const prologue = `exec 2>&1; cd "$0"
		# A copy of someone else's mount would keep its daemon alive.
		unmount_all() { findmnt -ln -t fuse.rdmafs -o TARGET | xargs -r -d '\n' umount -cil; }
		unmount_all || true
		trap unmount_all EXIT
		trap 'echo "failed: $BASH_COMMAND"' ERR
		mount -t tmpfs none /run
		CHANGES=/run/changes
		for top in etc usr var; do
			mkdir -p $CHANGES/$top /run/work/$top
			mount -t overlay none /$top -o lowerdir=/$top,upperdir=$CHANGES/$top,workdir=/run/work/$top
		done
		`
	return rig.Exec(t, "unshare", append([]string{"--mount", "bash", "-eEc", prologue + script, rig.PublicDir(t)}, args...)...).Succeed(t)
}

func TestInteropPackages(t *testing.T) {
	needPackages(t, "lintian rpm systemd autofs man-db")
	// Copies, so that the two builds differ in their place and in their files' times and modes.
	top := t.TempDir()
	sums := rig.Shell(t, top, fmt.Sprintf(`cp -r '%s' first; (umask 077; cp -r first second)
		for copy in first second; do SOURCE_DATE_EPOCH=1767225600 make -s -C $copy packages ARCHES=%s >&2; done
		cmp {first,second}/dist/SHA256SUMS; cd first/dist; sha256sum -c SHA256SUMS`, rig.Repository(), runtime.GOARCH))
	rig.Want(t, "the number of packages", strings.Count(sums, ": OK\n"), 3)
	find := func(t *testing.T, suffix string) string {
		found, _ := filepath.Glob(filepath.Join(top, "first/dist/*"+suffix))
		rig.Want(t, "the number of "+suffix+" files", len(found), 1)
		return found[0]
	}
	t.Run("lintian", func(t *testing.T) { rig.Exec(t, "lintian", "--fail-on", "error", find(t, ".deb")).Succeed(t) })
	t.Run("deb", func(t *testing.T) { testDeb(t, find(t, ".deb")) })
	t.Run("rpm", func(t *testing.T) { testRPM(t, find(t, ".rpm")) })
	t.Run("tarball", func(t *testing.T) { testTarball(t, find(t, ".tar.gz")) })
	t.Run("autofs", func(t *testing.T) { testAutofs(t, find(t, ".deb")) })
}

// `make release-check` goes on to the distributions' recipes, which take too long here.
func TestInteropTheSourceTarballAndPip(t *testing.T) {
	export := rig.Knfsd("/export", "4.2", "rdma")
	for _, kind := range []string{"tarball", "wheel", "pip"} {
		t.Run(kind, func(t *testing.T) {
			said := rig.Exec(t, "env", "SOURCE="+export.Source, "OPTIONS="+export.Options, filepath.Join(rig.Repository(), "test/release-check"), kind)
			rig.WantText(t, said.Succeed(t), "It mounts, copies and serves Python.")
		})
	}
}

func testDeb(t *testing.T, deb string) {
	name := rig.Name()
	output := onScratchSystem(t, `
		rm -f /var/lib/man-db/auto-update # Indexing the manual is slow.
		dpkg -i "$1"
		dpkg-query -W -f 'needs ${Depends}; likes ${Recommends}\n' rdmafs
		[ -z "$(find $CHANGES/usr -type f -perm /6000)" ]
		rdmafs --version
		for page in rdmafs mount.rdmafs mount.fuse.rdmafs; do
			[ -z "$(LC_ALL=C.UTF-8 man --warnings=w $page 2>&1 >page | tee /dev/stderr)" ]; grep -q 'EXIT STATUS' page
		done
		mkdir mnt units
		line() { echo "127.0.0.1:/export $PWD/mnt $1 $2,_netdev,nofail,x-systemd.automount,intr,vers=4.2,proto=rdma,port=$port 0 0" >/etc/fstab; }
		mounts() { [ "$(findmnt -n "$PWD/mnt" | wc -l)" = $1 ]; }
		port=$2
		head -c 8M /dev/urandom >data

		line rdmafs defaults,noauto
		env -i /bin/mount "$PWD/mnt"
		findmnt -rn -o SOURCE,FSTYPE mnt
		df --output=source mnt | sed 's/^/df: /'
		rdmafs stats mnt | head -2
		cp data mnt/$3.1; umount mnt; mounts 0

		/lib/systemd/system-generators/systemd-fstab-generator "$PWD"/units{,,}
		[ -z "$(systemd-analyze verify units/*.{mount,automount} 2>&1 | grep -F -e mnt -e rdmafs | tee /dev/stderr)" ]
		[ -f units/*mnt.automount ]
		unit=$(XDG_RUNTIME_DIR=/run systemd-analyze --user verify rdmafs@data.service 2>&1); echo "$unit"; [ -z "$unit" ]

		line fuse.rdmafs defaults
		mount -a; mount -a; mounts 1
		cp data mnt/$3.2; fusermount3 -u mnt; mounts 0

		line rdmafs defaults,frobnicate
		if mount "$PWD/mnt"; then false; fi
		mount -sf "$PWD/mnt"; mounts 0
		mount -snv "$PWD/mnt"
		cmp data mnt/$3.1; cmp data mnt/$3.2; rm mnt/$3.?
		rdmafs unmount mnt

		rm -f /var/cache/man/cat?/*rdmafs* # man made these, when the pages were read.
		dpkg --purge rdmafs
		left=$(find $CHANGES -iname '*rdmafs*'; find $CHANGES/usr ! -type d); echo "$left"; [ -z "$left" ]`,
		deb, fmt.Sprint(rig.LabRDMA.Port()), name)
	rig.WantText(t, output, "needs fuse3", "likes libibverbs1, librdmacm1", "127.0.0.1:/export fuse.rdmafs\n", "df: 127.0.0.1:/export\n",
		"NFS 4.2, sec=sys", "over rdma", `rdmafs: unknown option "frobnicate"`, `ignoring the unknown option "frobnicate"`)
	if commit := rig.Exec(t, "git", "-C", rig.Repository(), "rev-parse", "HEAD"); commit.Status == 0 && !regexp.MustCompile(`\(commit [0-9a-f]{12}`).MatchString(output) {
		t.Errorf("--version names no commit:\n%s", output)
	}
}

func testRPM(t *testing.T, rpm string) {
	query := func(args ...string) string {
		return rig.Exec(t, "rpm", append(args, "--dbpath", t.TempDir(), rpm)...).Succeed(t)
	}
	files := query("-qp", "--queryformat", "[%{FILEMODES:perms} %{FILEUSERNAME} %{FILENAMES} %{FILELINKTOS}\n]")
	rig.WantText(t, files, "-rwxr-xr-x root /usr/bin/rdmafs", "/usr/sbin/mount.rdmafs ../bin/rdmafs", "/usr/sbin/mount.fuse.rdmafs ../bin/rdmafs",
		"/usr/share/man/man1/rdmafs.1.gz", "/usr/share/man/man8/mount.rdmafs.8.gz", "/usr/lib/systemd/user/rdmafs@.service",
		"/usr/share/rdmafs/python/rdmafs/__init__.py", "/usr/share/bash-completion/completions/rdmafs", "/usr/share/zsh/site-functions/_rdmafs", "/usr/share/fish/vendor_completions.d/rdmafs.fish")
	for file := range strings.Lines(files) {
		if strings.ContainsAny(file[:10], "sS") || !strings.Contains(file, "rdmafs") {
			t.Errorf("the rpm holds %s", file)
		}
	}
	rig.WantText(t, query("-qp", "--requires"), "fuse3")
	rig.WantText(t, query("-qp", "--recommends"), "libibverbs", "librdmacm")
	rig.WantText(t, query("--checksig"), "digests OK")
}

func testTarball(t *testing.T, tarball string) {
	output := inLab(t, `export N; rm rdmafs; `+asTester+`bash -ec '
		tar -xzf *.tar.gz --strip-components=2 --wildcards "*/bin/rdmafs"
		./rdmafs mount 192.0.2.1:/export mnt; echo hello >mnt/$N; ./rdmafs unmount mnt'
		stat -c 'owned by %U' /srv/export/$N; cat /srv/export/$N`, tarball)
	rig.WantText(t, output, "over rdma (verbs on rxe0)", "owned by tester", "hello")
}

func testAutofs(t *testing.T, deb string) {
	script := filepath.Join(t.TempDir(), "script")
	rig.WriteFile(t, script, `
		grep -o ' [^ ]* fuse.rdmafs' /proc/mounts | cut -d' ' -f2 | xargs -r umount -cil || true
		mount -t tmpfs none /run
		for dir in bin sbin; do mount -t overlay none /usr/$dir -o lowerdir=$PWD/root/usr/$dir:/usr/$dir; done
		echo "$PWD/mnt $PWD/map" >master
		echo 'data -fstype=rdmafs,allow_other,proto=rdma 192.0.2.1:/export' >map
		setsid automount --foreground --dont-check-daemon "$PWD/master" &
		trap 'timeout 10 umount -c $PWD/mnt/data || true; kill -KILL -- -$!' EXIT
		until grep -q "$PWD/mnt autofs" /proc/mounts; do kill -0 $!; sleep 0.1; done
		echo "mounts before: $(grep -c "$PWD/mnt/data" /proc/mounts)"
		timeout 40 `+asTester+`cat mnt/data/$N || { echo 'the mount hangs: only the process group of automount may touch the directory' && false; }
		findmnt -rn -o SOURCE,FSTYPE mnt/data`)
	output := inLab(t, `export N; dpkg-deb -x *.deb root; echo hello >/srv/export/$N; timeout 120 unshare --mount bash -e script`, deb, script)
	rig.WantText(t, output, "mounts before: 0", "hello", "192.0.2.1:/export fuse.rdmafs")
}

func TestInteropMakeInstall(t *testing.T) {
	needPackages(t, "systemd")
	output := onScratchSystem(t, `
		make() { command make -s -C "$1" BINARY="$PWD/built" "${@:2}"; }
		empty() { [ -z "$(find "$@" ! -type d | tee /dev/stderr)" ]; }
		make "$1" install
		mkdir mnt; mount -f -t rdmafs 127.0.0.1:/export mnt -o sloppy,frobnicate
		make "$1" uninstall; empty $CHANGES/usr

		make "$1" install PREFIX=/usr DESTDIR="$PWD/stage"
		readlink stage/sbin/mount.rdmafs; grep ^ExecStart= stage/usr/lib/systemd/user/rdmafs@.service; empty $CHANGES/usr

		odd="$PWD/R&D 100%"
		make "$1" install PREFIX="$odd"
		XDG_RUNTIME_DIR=/run systemd-analyze --user --man=no verify "$odd/share/systemd/user/rdmafs@.service"
		/usr/bin/python3 -m compileall -q "$odd/share/rdmafs/python"
		make "$1" uninstall PREFIX="$odd"; empty "$odd"

		mkdir -m 777 home; cp -r "$1"/{Makefile,packaging,python,go.mod} .
		as_user() { HOME=$PWD/home `+asTester+`make -s GO=absent BINARY=built 'PREFIX=~/x' $1; }
		as_user install; home/x/sbin/mount.rdmafs --help >/dev/null; [ -f home/x/share/systemd/user/rdmafs@.service ]
		as_user uninstall; empty home`, rig.Repository())
	rig.WantText(t, output, "ignoring the unknown option", "/usr/bin/rdmafs\n", "ExecStart=/usr/bin/rdmafs mount")
}

func TestInteropCompletionInEachShell(t *testing.T) {
	needPackages(t, "zsh fish tmux")
	export, dir := rig.Knfsd("/export", "3", "tcp"), rig.Name()
	m := export.Mount(t)
	rig.Must(t, os.MkdirAll(m.Path(dir+"/step=10/weights"), 0o755))
	for shell, load := range map[string]string{
		"bash --norc": "source <(rdmafs completion bash)",
		"zsh -f":      "autoload compinit; compinit -D -u; source <(rdmafs completion zsh)",
		"fish -N":     "set fish_autosuggestion_enabled 0; rdmafs completion fish | source",
	} {
		t.Run(shell, func(t *testing.T) {
			home := t.TempDir()
			rig.Must(t, os.MkdirAll(home+"/.config/rdmafs", 0o755))
			rig.WriteFile(t, home+"/.config/rdmafs/zdata.conf", fmt.Sprintf("SOURCE=%s/%s\nOPTIONS=%s\n", export.Source, dir, export.Options))
			tmux := func(args ...string) string {
				return rig.Exec(t, "tmux", append([]string{"-S", filepath.Join(home, "tmux"), "-f", os.DevNull}, args...)...).Succeed(t)
			}
			shows := func(text string) {
				rig.Eventually(t, shell+" shows "+text, func() bool { return strings.Contains(tmux("capture-pane", "-p"), text) })
			}
			tmux("new-session", "-d", "-x", "200", "-y", "50", fmt.Sprintf("env -u XDG_CONFIG_HOME HISTFILE= HOME=%s PATH=%s:/usr/bin %s", home, filepath.Dir(rig.Binary), shell))
			defer tmux("kill-server")
			tmux("send-keys", load+"; echo load''ed", "Enter")
			shows("loaded")
			for _, c := range []struct{ typed, added string }{
				{"unm", "ount"}, {"stats --prom", "etheus"}, {"mount a:/b c -o ro,lookupc", "ache="},
				{"run zda", "ta:"}, {"cp zda", "ta:"}, {"ls zdata:s", "tep=10/"}, {"ls zdata:step=10/w", "eights/"},
				{"a:/b c --options=ro,provider=v", "erbs"}, {"top " + m.Dir[:len(m.Dir)-2], "nt"}, {`stats "` + m.Dir[:len(m.Dir)-2], "nt"},
			} {
				tmux("send-keys", "C-u", "rdmafs "+c.typed, "Tab")
				shows("rdmafs " + c.typed + c.added)
			}
		})
	}
}

func TestInteropOtherToolsReadTheStats(t *testing.T) {
	needPackages(t, "nfs-common python3-prometheus-client")
	const parse = `import sys
from prometheus_client.parser import text_string_to_metric_families
for family in text_string_to_metric_families(sys.stdin.read()):
    assert family.type in ("counter", "gauge") and family.documentation, family
    for s in family.samples:
        print(s.name, s.labels["mount_point"], s.value)`
	for _, version := range []string{"3", "4.2"} {
		for _, protocol := range []string{"rdma", "tcp"} {
			t.Run(version+"/"+protocol, func(t *testing.T) {
				m := rig.NewMountPoint(t)
				m.Dir += ` "a\n"`
				rig.Must(t, os.Mkdir(m.Dir, 0o755))
				m.Mount(t, rig.Knfsd("/export", version, protocol))
				file := m.Path(rig.Name())
				rig.WriteFile(t, file, "hello")
				rig.Must(t, os.Remove(file))
				output := rig.Exec(t, "bash", "-ec", `set -o pipefail; "$0" stats --prometheus "$1" | /usr/bin/python3 -c "$3"
					"$0" stats --mountstats "$1" >"$2"
					for mode in mountstats 'mountstats --'{nfs,rpc,raw,xprt} "mountstats --since $2" nfsstat iostat; do mountstats $mode -f "$2"; done`,
					rig.Binary, m.Dir, filepath.Join(t.TempDir(), "stats"), parse).Succeed(t)
				rig.WantText(t, output, "rdmafs_cache_bytes_written_total "+m.Dir+" 5", "applications wrote 5 bytes", "WRITE:\n\t1 ops",
					"Transport protocol: "+protocol, "Client nfs v"+version[:1], "write:  ")
			})
		}
	}
}

func TestInteropAnInstallOutlivesItsClone(t *testing.T) {
	dir := rig.PublicDir(t)
	rig.Shell(t, dir, fmt.Sprintf(`cp -r '%s' origin; rm -rf origin/.git
		(cd origin; git init -q; git add -A; git -c user.name=test -c user.email=test@localhost commit -qm test)
		git clone -q "file://$PWD/origin" clone; make -s -C clone install PREFIX="$PWD/prefix"; rm -rf clone origin`, rig.Repository()))
	defer func(built string) { rig.Binary = built }(rig.Binary)
	rig.Binary = filepath.Join(dir, "prefix/bin/rdmafs")
	server := rig.Serve(t)
	mount := server.Over("rdma").Mount(t)
	rig.WriteFile(t, mount.Path("f"), "installed")
	mount.Unmount(t)
	rig.WantFile(t, filepath.Join(server.Dir, "f"), "installed")
}

func TestInteropAnotherModuleReadsThroughTheAPI(t *testing.T) {
	dir, name, export := t.TempDir(), rig.Name(), rig.Knfsd("/export", "4.2", "rdma")
	want := lab(t, "run", fmt.Sprintf("head -c 5000000 /dev/urandom | tee /srv/export/%s | sha256sum", name))
	rig.WriteFile(t, filepath.Join(dir, "main.go"), `package main

import (
	"context"
	"io"
	"log"
	"os"

	"rdmafs/nfsclient"
)

func main() {
	ctx := context.Background()
	client, err := nfsclient.Dial(ctx, os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)
	file, err := client.Open(ctx, os.Args[3])
	if err == nil {
		_, err = io.Copy(os.Stdout, file)
	}
	if err != nil {
		log.Fatal(err)
	}
}
`)
	got := rig.Shell(t, dir, fmt.Sprintf(`go mod init reader; go mod edit -require rdmafs@v0.0.0 -replace 'rdmafs=%s'
		CGO_ENABLED=0 go build -mod=mod; ./reader %s %s %s | sha256sum`, rig.Repository(), export.Source, export.Options, name))
	rig.Want(t, "the checksum", got, want)
}
