package fscases

import (
	"cmp"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

// aChange matches a version 3 SETATTR, CREATE, REMOVE, RENAME or LINK, and a compound whose reply is to be kept.
var aChange = regexp.MustCompile(`(?s)\x00\x01..\x00\x00\x00\x03\x00\x00\x00[\x02\x08\x0c\x0e\x0f]|\x00\x00\x005.{28}\x00\x00\x00\x01`)

func asciiOnly(data []byte) []byte {
	text := make([]byte, len(data))
	for i, b := range data {
		text[i] = min(b, 0x7f)
	}
	return text
}

type killedChange struct {
	name  string
	needs Feature
	// script is Perl, which has the file "f" open as F. later follows its death, and want is what "f" then holds and shows.
	script string
	later  func(path string, file *os.File) error
	want   string
}

func rewrite(_ string, file *os.File) error {
	_, err := file.WriteAt([]byte("later"), 0)
	return cmp.Or(err, file.Sync())
}

func recreate(path string, _ *os.File) error { return os.WriteFile(path, []byte("later"), 0o644) }

var killedChanges = []killedChange{
	{"ftruncate", 0, "truncate F, 0", rewrite, "later 644 new"},
	{"futimens", 0, "utime 1, 1, *F", rewrite, "later 644 new"},
	{"fchmod", 0, "chmod 0600, *F", func(_ string, file *os.File) error { return file.Chmod(0o640) }, "first 640 new"},
	{"unlink", 0, `unlink "f"`, recreate, "later 644 new"},
	{"rename from", 0, `rename "f", "g"`, recreate, "later 644 new"},
	{"rename onto", 0, `rename "g", "f"`, recreate, "later 644 new"},
	{"fallocate", Extras, "syscall $ARGV[0], fileno F, 3, 0, 5", rewrite, "later 644 new"},
}

// KillDuringChanges kills a program whose change is held up on one connection, while another is open to later calls.
// port is the server's, for TCP.
func KillDuringChanges(t *testing.T, export rig.Export, port string, features Feature) {
	rig.NeedPrograms(t, "perl")
	proxy := rig.NewProxy(t, port)
	m, other := export.With("proto=tcp,nconnect=2,port="+proxy.Port).Mount(t), export.With("noac").Mount(t)
	rig.Eventually(t, "both connections are up", func() bool { return m.Stats(t).Connections[1].State == "connected" })
	for _, c := range killedChanges {
		if c.needs&^features != 0 {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			dir := rig.Name()
			rig.Shell(t, m.Dir, "umask 22; mkdir "+dir+"; cd "+dir+"; printf first >f; printf other >g")
			file := rig.Open(t, m.Path(dir+"/f"), os.O_RDWR)
			release := killDuring(t, m.Path(dir), c.script, proxy)
			done := make(chan error, 1)
			go func() { done <- c.later(m.Path(dir+"/f"), file) }()
			time.Sleep(100 * time.Millisecond) // A call that is going to overtake has its chance.
			release()
			rig.Must(t, cmp.Or(<-done, file.Close()))
			rig.Eventually(t, "the silly names are gone", func() bool { return rig.Shell(t, other.Path(dir), "find -name '.nfs*'") == "" })
			shown := rig.Shell(t, other.Path(dir), `printf '%s %s %s' $(cat f) $(stat -c %a f) $(find f -mtime -1000 -printf new)`)
			rig.Want(t, "the file", shown, c.want)
		})
	}
}

// killDuring returns once the script is dead and reaped. Its change is held back until release is called.
func killDuring(t *testing.T, dir, script string, proxy *rig.Proxy) (release func()) {
	perl := exec.Command("perl", "-e", `$| = 1; open F, "+<", "f" or die; $ARGV[0] += 0; print "\n"; <STDIN>; `+script, strconv.Itoa(unix.SYS_FALLOCATE))
	perl.Dir = dir
	proceed, _ := perl.StdinPipe()
	opened, _ := perl.StdoutPipe()
	rig.Must(t, perl.Start())
	_, err := opened.Read(make([]byte, 1))
	rig.Must(t, err)
	var caught atomic.Bool
	released := make(chan struct{})
	proxy.SetFilter(func(toServer bool, data []byte) bool {
		if toServer && aChange.Match(asciiOnly(data)) && !caught.Swap(true) {
			<-released
		}
		return true
	})
	rig.Must(t, proceed.Close())
	rig.Eventually(t, "the change is on its way", caught.Load)
	rig.Must(t, perl.Process.Signal(syscall.SIGKILL))
	_ = perl.Wait()
	return func() { close(released) }
}
