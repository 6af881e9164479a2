package export

import (
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/test/rig"
)

func TestReadAtTheEnd(t *testing.T) {
	file := newFixture(t, "12345").object("12345")
	for _, c := range []struct {
		offset  uint64
		size, n int
		eof     bool
	}{{0, 4, 4, false}, {0, 5, 5, true}, {3, 9, 2, true}, {5, 1, 0, true}, {0, 0, 0, false}, {math.MaxUint64, 1, 0, true}} {
		if n, eof, err := file.Read(c.offset, make([]byte, c.size)); n != c.n || eof != c.eof || err != nil {
			t.Errorf("%+v: got %d, %v, %v", c, n, eof, err)
		}
	}
	_, err := file.Write(math.MaxInt64, []byte("x"), false)
	expectError(t, "a write past the largest offset", err, nfs.ErrFBig)
}

func TestOwnerUsesAFileWhateverItsMode(t *testing.T) {
	f := newFixture(t)
	entry, _, err := f.object("").Create("file", NewObject{Type: nfs.Regular, Attr: withMode(0)})
	must(t, err)
	_, err = f.object("file").Write(0, []byte("ab"), false)
	must(t, err)
	f.restart()
	file := f.object("file")
	_, err = file.Write(2, []byte("cd"), false)
	must(t, err)
	_, err = file.SetAttr(nfs.SetAttr{Size: new(uint64(3))}, nil)
	must(t, err)
	f.expectContent(entry.Handle, "abc")
	if mode := f.mode("file"); mode != 0 {
		t.Errorf("the mode became %o", mode)
	}
	if os.Geteuid() != 0 {
		_, _, err = f.object("").Create("file", NewObject{Type: nfs.Regular, Reuse: true, Attr: nfs.SetAttr{Size: new(uint64(0))}})
		expectError(t, "truncating it by opening it anew", err, nfs.ErrAccess)
		if rights := file.Access(nfs.AccessAll); rights != 0 {
			t.Errorf("Access grants %#x", rights)
		}
	}
}

func TestWhatIsSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // Where no sweep can come between.
		f := newFixture(t, "dir/file")
		root, dir, file := f.object(""), f.object("dir"), f.object("dir/file")
		var synced []uint64
		f.fsync = func(fd int) error {
			var stat unix.Stat_t
			err := unix.Fstat(fd, &stat)
			synced = append(synced, stat.Ino)
			return err
		}
		expect := func(what string, err error, objects ...*Object) {
			t.Helper()
			must(t, err)
			if !slices.EqualFunc(synced, objects, func(number uint64, o *Object) bool { return number == o.Attr.FileID }) {
				t.Errorf("%s synced %v", what, synced)
			}
			synced = nil
		}
		_, err := file.Write(0, []byte("x"), false)
		expect("an unstable write", err)
		_, err = file.Commit()
		expect("Commit", err, file)
		_, err = file.Write(0, []byte("x"), true)
		expect("a stable write", err, file)
		_, err = file.SetAttr(withMode(0), nil)
		expect("SetAttr", err, file)
		_, _, err = dir.Create("new", NewObject{Type: nfs.Regular})
		expect("Create", err, f.object("dir/new"), dir)
		_, _, err = dir.Rename("new", root, "new")
		expect("Rename", err, root, dir)
		_, err = root.Remove("new", false)
		expect("Remove", err, root)
	})
}

func TestVerifierChangesWheneverDataMayBeLost(t *testing.T) {
	for name, loss := range map[string]func(*fixture, *Object){
		"a restart": func(f *fixture, _ *Object) { f.restart() },
		"a failed commit": func(f *fixture, file *Object) {
			_, err := file.Commit()
			expectError(f.t, "Commit", err, unix.EIO)
		},
		"a failed stable write": func(f *fixture, file *Object) {
			_, err := file.Write(9, []byte("y"), true)
			expectError(f.t, "Write", err, unix.EIO)
		},
		"a failure when the idle file is closed": func(*fixture, *Object) { time.Sleep(3 * sweepInterval) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, "file")
				file := f.object("file")
				written, err := file.Write(0, []byte("x"), false)
				must(t, err)
				if verifier, err := file.Commit(); verifier != written.Verifier || err != nil {
					t.Fatalf("with nothing lost: %v, %v", verifier, err)
				}
				var reported atomic.Bool
				f.fsync = func(int) error {
					if reported.Swap(true) {
						return nil
					}
					return unix.EIO
				}
				written, err = file.Write(0, []byte("x"), false)
				must(t, err)
				loss(f, file)
				if verifier, err := f.object("file").Commit(); verifier == written.Verifier || err != nil {
					t.Errorf("a later commit vouches for the data, or fails: %v", err)
				}
			})
		})
	}
}

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

func TestDescriptorsAreBoundedAndClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		before := openDescriptors(t)
		for i := range maxDescriptors + 50 {
			f.put(fmt.Sprint(i))
			f.expectContent(f.handle(fmt.Sprint(i)), fmt.Sprint(i))
		}
		busy := openDescriptors(t) - before
		time.Sleep(3 * sweepInterval)
		if idle := openDescriptors(t) - before; busy != maxDescriptors || idle != 0 {
			t.Errorf("%d descriptors when busy and %d when idle", busy, idle)
		}
	})
}

func TestNothingComesBetweenBeforeAndAfter(t *testing.T) {
	f := newFixture(t, "f")
	var writers sync.WaitGroup
	for writer := range uint64(4) {
		file := f.object("f")
		writers.Go(func() {
			for i := range uint64(300) {
				offset := 4*i + writer
				w, err := file.Write(offset, []byte("x"), false)
				if err != nil || w.After.Size != max(w.Before.Size, offset+1) {
					t.Errorf("a write at %d: %+v, %v", offset, w.WCC, err)
					return
				}
			}
		})
	}
	writers.Wait()
}

func TestSetAttrGuard(t *testing.T) {
	file := newFixture(t, "f").object("f")
	_, err := file.SetAttr(withMode(0o600), &nfs.Time{Seconds: 1})
	expectError(t, "an old guard", err, nfs.ErrNotSync)
	wcc, err := file.SetAttr(withMode(0o400), new(file.Attr.Ctime))
	if err != nil || wcc.Before.Mode == 0o600 || wcc.After.Mode != 0o400 {
		t.Errorf("got %+v, %v", wcc, err)
	}
}

func TestExclusiveCreateOutlastsARestart(t *testing.T) {
	f := newFixture(t)
	create := func(verifier nfs.Verifier) (nfs.Handle, error) {
		entry, _, err := f.object("").Create("lock", NewObject{Type: nfs.Regular, Verifier: &verifier})
		return entry.Handle, err
	}
	first, err := create(0xfedcba9876543210)
	must(t, err)
	f.restart()
	if again, err := create(0xfedcba9876543210); again != first || err != nil {
		t.Errorf("the same call again: %v", err)
	}
	_, err = create(0xfedcba9876543211)
	expectError(t, "another client's", err, nfs.ErrExist)
}

// A server that is killed between the two would refuse the resent call.
func TestAnExclusiveFileHasItsVerifierBeforeItsName(t *testing.T) {
	f := newFixture(t)
	unnamed, err := unix.Open(f.path(""), unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		t.Skip("this filesystem makes no unnamed files:", err)
	}
	closeFD(unnamed)
	if rig.ChangedAfterCreation(t, f.path(""), "lock", func() {
		_, _, err := f.object("").Create("lock", NewObject{Type: nfs.Regular, Verifier: new(nfs.Verifier(7))})
		must(t, err)
	}) {
		t.Error("the file had its name first")
	}
}

func TestExclusiveCreateFindsANameInAnUnwritableDirectory(t *testing.T) {
	f := newFixture(t, "taken")
	must(t, os.Chmod(f.path(""), 0o555))
	_, _, err := f.object("").Create("taken", NewObject{Type: nfs.Regular, Verifier: new(nfs.Verifier(7))})
	expectError(t, "creating it", err, nfs.ErrExist)
	must(t, os.Chmod(f.path(""), 0o755))
}

func TestCookiesOutlastRemovalsAndARestart(t *testing.T) {
	f := newFixture(t)
	for i := range 300 {
		f.put(fmt.Sprint("file", i))
	}
	var cookie nfs.Cookie
	for end := false; !end; f.restart() {
		var page []string
		var err error
		end, err = f.object("").List(cookie, false, func(entry *nfs.DirEntry) bool {
			if len(page) == 40 {
				return false
			}
			page, cookie = append(page, entry.Name), entry.Cookie
			return true
		})
		must(t, err)
		for _, name := range page {
			if nfs.ValidName(name) {
				must(t, os.Remove(f.path(name)))
			}
		}
	}
	if left, err := os.ReadDir(f.path("")); len(left) != 0 || err != nil {
		t.Errorf("the listing skipped %d names: %v", len(left), err)
	}
}
