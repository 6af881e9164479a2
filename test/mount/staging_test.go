package mount

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/commands"
)

func TestALargeCopyIsResumedAfterTheServerRestarts(t *testing.T) {
	server := rig.Serve(t)
	proxy := rig.NewProxy(t, server.Port)
	commands.Resume(t, server.With("proto=tcp,port="+proxy.Port), proxy, func() {
		server.Stop(syscall.SIGKILL)
		server.Start(t)
	})
}

func TestChangesAreNamedAsText(t *testing.T) {
	server, local := rig.Serve(t), t.TempDir()
	rig.Must(t, os.Mkdir(server.Dir+"/d", 0o755))
	rig.WriteFile(t, server.Dir+"/d/a\n\x1b[2J\xff", "data")
	const name = `/a\n\x1b[2J\xff"`
	shorten := strings.NewReplacer(strings.TrimSuffix(server.Source, "/"), "S:", local, "L")
	for _, c := range []struct{ args, want, summary string }{
		{"cp -r S:/d L", `mkdir "L/d";copy "S:/d` + name + ` -> "L/d` + name, "1 files, 4 B"},
		{"mv S:/d S:/e", `rename "S:/d" -> "S:/e"`, "1 files, 0 B"},
		{"mv S:/e L", `mkdir "L/e";copy "S:/e` + name + ` -> "L/e` + name + `;remove "S:/e` + name + `;remove "S:/e"`, "1 files, 2 removed, 4 B"},
		{"rm -r L/e", `remove "L/e` + name + `;remove "L/e"`, "0 files, 2 removed"},
	} {
		args := strings.Fields(strings.NewReplacer("S:", strings.TrimSuffix(server.Source, "/"), "L", local).Replace(c.args))
		for _, flag := range []string{"--dry-run", "-v"} {
			result := rig.Run(t, slices.Concat(args, []string{flag, "--progress", "-o", server.Options})...)
			rig.Want(t, c.args+" "+flag, shorten.Replace(result.Succeed(t)), strings.ReplaceAll(c.want, ";", "\n")+"\n")
			rig.WantText(t, result.Stderr, "rdmafs: in all: "+c.summary)
		}
	}
}

func TestStagingSeesOneDirectoryThroughAMountAndItsServer(t *testing.T) {
	server := rig.Serve(t)
	rig.Shell(t, server.Dir, "mkdir -p d/sub; echo 1 | tee d/f >d/sub/g")
	m, remote := server.Mount(t), strings.TrimSuffix(server.Source, "/")
	for _, c := range []struct {
		says string
		args []string
	}{
		{"same file", []string{"mv", m.Path("d/f"), remote + "/d/f"}},
		{"into itself", []string{"mv", remote + "/d", m.Path("d/sub")}},
		{"same file", []string{"sync", "--delete", remote + "/d/", m.Path("d")}},
		{"lies within", []string{"sync", "--delete", m.Path("d/sub") + "/", remote + "/d"}},
	} {
		rig.Run(t, append(c.args, "-o", server.Options)...).FailInOneLine(t, 1, c.says)
		rig.Want(t, "the files", rig.Shell(t, server.Dir, "find d -type f | sort | xargs"), "d/f d/sub/g\n")
	}
}

func TestStagingSeesThroughAMountWhoseCacheIsOutdated(t *testing.T) {
	server := rig.Serve(t)
	m, remote := server.With("nocto,actimeo=600").Mount(t), strings.TrimSuffix(server.Source, "/")
	for _, c := range []struct{ change, command, from, to, says string }{
		{"touch -d @1000 f", "mv", "f", "f", "same file"},
		{"touch -d @1000 f", "mv", "f", "linked", "same file"},
		{"touch -h -d @1000 link", "mv", "link", "link", "same file"},
		{"echo newer >new; mv new f", "mv", "f", "f", "same file"},
		{"touch sub/new", "mv", "sub", "sub/deeper", "into itself"},
		{"touch new", "sync --delete", "", "", "same file"},
		{"touch new sub/new", "sync --delete", "sub/", "", "lies within"},
	} {
		dir := "/" + rig.Name()
		rig.Must(t, os.MkdirAll(server.Dir+dir+"/sub", 0o755))
		rig.Shell(t, server.Dir+dir, "echo 1 | tee f >sub/g; ln f linked; ln -s f link")
		rig.Shell(t, m.Path(dir), "ls -lR; cat f link sub/g")
		const describe = "find . -printf '%p %i %s\\n' | sort"
		before := rig.Shell(t, server.Dir+dir, c.change+"; "+describe)
		rig.Run(t, append(strings.Fields(c.command), m.Path(dir)+"/"+c.from, remote+dir+"/"+c.to, "-o", server.Options)...).FailInOneLine(t, 1, c.says)
		rig.Want(t, "the files after "+c.change, rig.Shell(t, server.Dir+dir, describe), before)
	}
}

func TestNothingIsRemovedThroughABindMount(t *testing.T) {
	rig.NeedRoot(t)
	dir := t.TempDir()
	rig.Shell(t, dir, "mkdir -p from to/bound kept; touch to/old kept/f")
	rig.Must(t, syscall.Mount(dir+"/kept", dir+"/to/bound", "", syscall.MS_BIND, ""))
	defer func() { rig.Must(t, syscall.Unmount(dir+"/to/bound", syscall.MNT_DETACH)) }()
	rig.Run(t, "sync", "--delete", dir+"/from/", dir+"/to").Succeed(t)
	rig.Run(t, "rm", "-r", dir+"/to").FailInOneLine(t, 1, "top of an export or a filesystem")
	rig.Want(t, "what is left", rig.Shell(t, dir, "find to | xargs"), "to to/bound to/bound/f\n")
}

func TestAMoveFromAMountKeepsWhatAnotherClientHasWrittenSince(t *testing.T) {
	server, local := rig.Serve(t), t.TempDir()
	rig.WriteFile(t, server.Dir+"/f", "old")
	m := server.With("actimeo=600").Mount(t)
	// The command names its copy on a full pipe, and so waits between copying and removing.
	output, input, err := os.Pipe()
	rig.Must(t, err)
	defer output.Close()
	size, err := unix.FcntlInt(input.Fd(), unix.F_GETPIPE_SZ, 0)
	rig.Must(t, err)
	_, err = input.Write(make([]byte, size))
	rig.Must(t, err)
	move := exec.CommandContext(t.Context(), rig.Binary, "mv", "-v", m.Path("f"), local)
	move.Stdout = input
	rig.Must(t, errors.Join(move.Start(), input.Close()))
	rig.Eventually(t, "the copy is made", func() bool { _, err := os.Stat(local + "/f"); return err == nil })
	rig.WriteFile(t, server.Dir+"/f", "newer")
	_, _ = io.Copy(io.Discard, output)
	rig.Want(t, "whether the move failed", move.Wait() != nil, true)
	rig.WantFile(t, server.Dir+"/f", "newer")
}
