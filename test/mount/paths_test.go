package mount

import (
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/commands"
)

func TestPathCommands(t *testing.T) {
	t.Run("3", func(t *testing.T) { commands.Run(t, rig.Serve(t).Export, commands.Features{}) })
	t.Run("4.2", func(t *testing.T) {
		commands.Run(t, nfs4server.Serve(t).Over("tcp").With("vers=4.2"), commands.Features{})
	})
}

func TestAnUnknownHAmongOtherFlagsIsNoSuccess(t *testing.T) {
	dir := t.TempDir()
	rig.Run(t, "cp", "-ah", dir, dir+"/copy").FailInOneLine(t, 1, "'h'", "--help")
	rig.WantText(t, rig.Run(t, "cp", "-a", "-h").Succeed(t), "Usage:\n  rdmafs cp")
}

func TestALocalTreeDeeperThanAPathMayBe(t *testing.T) {
	rig.NeedPrograms(t, "perl")
	for _, shape := range []string{"20 " + strings.Repeat("d", 250), "2100 d"} {
		dir := t.TempDir()
		descend := `perl -e 'for (1..$ARGV[0]) { mkdir $ARGV[1]; chdir $ARGV[1] or die }; exec @ARGV[2..$#ARGV]' ` + shape + " "
		rig.Shell(t, dir, "mkdir tree; cd tree; "+descend+"cp /proc/version f")
		rig.Run(t, "cp", "-a", dir+"/tree", dir+"/copy").Succeed(t)
		rig.Shell(t, dir+"/copy", descend+"cmp /proc/version f")
		rig.Want(t, "the usage", rig.Run(t, "du", "-s", dir+"/copy").Succeed(t), rig.Shell(t, dir, "du -s "+dir+"/copy"))
		rig.Run(t, "rm", "-r", dir+"/tree", dir+"/copy").Succeed(t)
		rig.Want(t, "what is left", rig.Shell(t, dir, "ls -A"), "")
	}
}

func TestALocalCopyIsSyncedAfterItsLastChange(t *testing.T) {
	rig.NeedPrograms(t, "strace")
	dir := t.TempDir()
	rig.Shell(t, dir, "mkdir from; echo 1 >from/f; chmod 4755 from/f")
	trace := rig.Shell(t, dir, "strace -f -o trace -e trace=fsync,utimensat,renameat,renameat2 "+rig.Binary+` cp -a from to; grep -oE '(fsync|utimensat|rename)(at2?)?\(' trace | cut -c1-5 | xargs`)
	rig.Want(t, "the calls for the file, its directory and the one above", trace, "utime fsync renam utime fsync fsync\n")
}

func TestRmNeedsNoOperandOnlyWithForce(t *testing.T) {
	for _, flags := range []string{"-f", "-rf", "--force"} {
		rig.Want(t, "the result of rm "+flags, rig.Run(t, "rm", flags), rig.Result{})
	}
	for _, flags := range []string{"--", "-r", "--force=false"} {
		rig.Run(t, "rm", flags).FailInOneLine(t, 1, "usage: rdmafs rm PATH...")
	}
}

// stuckCopy starts a copy of two files, and returns when the large one is partly on the server and can go no further.
func stuckCopy(t *testing.T, server *rig.Server) (cp *exec.Cmd, proxy *rig.Proxy, again []string, large []byte) {
	local, large := t.TempDir(), rig.Noise(1, 40<<20)
	rig.WriteFile(t, local+"/large", large)
	proxy = rig.NewProxy(t, server.Port)
	var sent atomic.Int64
	proxy.SetFilter(func(toServer bool, data []byte) bool { return !toServer || sent.Add(int64(len(data))) < 20<<20 })
	again = []string{"cp", "-au", local + "/.", server.Source, "-o", server.Options + ",proto=tcp,port=" + proxy.Port}
	cp = exec.Command(rig.Binary, again...)
	rig.Must(t, cp.Start())
	t.Cleanup(func() { _ = cp.Process.Kill() })
	rig.Eventually(t, "half is sent", func() bool { return sent.Load() >= 20<<20 })
	return cp, proxy, again, large
}

func TestAKilledCopyLeavesNothingThatLooksWhole(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		server := rig.Serve(t)
		cp, proxy, again, large := stuckCopy(t, server)
		rig.Must(t, cp.Process.Signal(signal))
		if cp.Wait() == nil {
			t.Error("the copy succeeded")
		}
		_, err := os.Stat(server.Dir + "/large")
		rig.WantError(t, err, os.ErrNotExist)
		proxy.SetFilter(nil)
		rig.Run(t, again...).Succeed(t)
		rig.WantFile(t, server.Dir+"/large", large)
		rig.Want(t, "what is on the server", rig.Shell(t, server.Dir, "ls -A"), "large\n")
	}
}

func TestACopyRidesOutARestart(t *testing.T) {
	server := rig.Serve(t)
	cp, proxy, _, large := stuckCopy(t, server)
	server.Stop(syscall.SIGKILL)
	// What was not committed is lost with a real server's memory.
	rig.Shell(t, server.Dir, "truncate -s '<16M' .rdmafs-part-*")
	server.Start(t)
	proxy.SetFilter(nil)
	proxy.Cut()
	rig.Must(t, cp.Wait())
	rig.WantFile(t, server.Dir+"/large", large)
}

func TestATerminalGetsProgressAndNoControlCharacters(t *testing.T) {
	rig.NeedPrograms(t, "script")
	server := rig.Serve(t)
	rig.WriteFile(t, server.Dir+"/\x1b]0;title\a", rig.Noise(1, 1<<20))
	onTerminal := func(args string) string {
		return rig.Exec(t, "script", "-qec", rig.Binary+" "+args+" -o "+server.Options, os.DevNull).Succeed(t)
	}
	rig.WantText(t, onTerminal("cp -r "+server.Source+" "+t.TempDir()), "1 files", "1.0 MiB", "/s")
	rig.Want(t, "the listing", strings.TrimSpace(onTerminal("ls "+server.Source)), `\x1b]0;title\a`)
}
