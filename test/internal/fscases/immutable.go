package fscases

import (
	"fmt"
	"io"
	"maps"
	"os"
	"syscall"
	"testing"

	"rdmafs/internal/test/rig"
)

// immutable checks that option on a server that is reached by export.
func immutable(t *testing.T, export rig.Export) {
	name, writer := rig.Name(), export.Mount(t)
	rig.Shell(t, writer.Dir, "mkdir "+name+"; cd "+name+`; mkdir -p many a/b/c unread; echo deep >a/b/c/f; ln -s a/b link; : >empty
		cp /bin/true program; echo before >unread/changing; echo before >unread/going; yes | head -c 16M | tee cut >rewritten
		perl -e 'open F, ">many/a-rather-long-name-$_" for 1..300'`)
	large := rig.Noise(1, 3<<20+5)
	rig.WriteFile(t, writer.Path(name+"/large"), large)
	const survey = `ls -lR --time-style=full-iso many a | grep -v ^total | cksum; cat a/b/c/f link/c/f empty large | cksum; ./program; ! test -e absent`
	want := rig.Shell(t, writer.Path(name), survey)
	m := export.With("immutable,rw,rsize=8K").Mount(t) // Listings then take several pages.
	dir := m.Path(name)

	t.Run("a second pass needs neither the server nor the daemon", func(t *testing.T) {
		rig.Want(t, "the first pass", rig.Shell(t, dir, survey), want)
		despiteEviction(t, func() string {
			calls := m.Calls(t, func() { rig.Want(t, "a later pass", rig.Shell(t, dir, survey), want) })
			maps.DeleteFunc(calls, func(procedure string, _ int64) bool { return procedure == "SEQUENCE" || procedure == "CLOSE" })
			if len(calls) > 0 {
				return fmt.Sprint("a later pass made the calls ", calls)
			}
			daemon := m.Stats(t).PID
			rig.Freeze(t, daemon)
			defer func() { rig.Must(t, syscall.Kill(daemon, syscall.SIGCONT)) }()
			return rig.Shell(t, "/", "timeout -s KILL 20 sh -ec 'ls $0/many; flock $0/large cksum $0/large; cat $0/link/c/f; ! test -e $0/absent' "+dir+
				" >/dev/null || printf 'a later pass failed without the daemon'")
		})
	})
	t.Run("nothing can be changed", func(t *testing.T) {
		for _, flags := range []int{os.O_WRONLY, os.O_RDONLY | os.O_TRUNC} {
			_, err := os.OpenFile(dir+"/large", flags, 0)
			rig.WantError(t, err, syscall.EROFS)
		}
		rig.WantError(t, os.Mkdir(dir+"/new", 0o755), syscall.EROFS)
		rig.WantFile(t, dir+"/large", large)
	})
	t.Run("a file that changes after all gives its old data or an error", func(t *testing.T) {
		rig.Shell(t, dir, "stat unread/changing unread/going")
		nextTick()
		rig.WriteFile(t, writer.Path(name+"/unread/changing"), "after, and longer")
		rig.WriteFile(t, writer.Path(name+"/a/b/c/f"), "other")
		rig.Must(t, os.Remove(writer.Path(name+"/unread/going")))
		rig.WantFile(t, dir+"/a/b/c/f", "deep\n")
		for _, file := range []string{"changing", "going"} {
			if got, err := os.ReadFile(dir + "/unread/" + file); err == nil {
				rig.WantBytes(t, got, "before\n")
			}
		}
		rig.WantText(t, m.Log(), "changing", "unmount and mount again")
	})
	t.Run("a file that is cut short or rewritten while it is read gives an error", func(t *testing.T) {
		for file, change := range map[string]string{"cut": "truncate -s 100 cut", "rewritten": "head -c 16M /dev/zero 1<>rewritten"} {
			reader := rig.Open(t, dir+"/"+file, os.O_RDONLY)
			_, err := reader.Read(make([]byte, 8))
			rig.Must(t, err)
			rig.Shell(t, writer.Path(name), change)
			_, err = io.Copy(io.Discard, reader)
			rig.WantError(t, err, syscall.ESTALE)
		}
	})
	t.Run("every file is closed in the end", func(t *testing.T) {
		rig.Eventually(t, "none is open", func() bool { return m.Stats(t).Cache.OpenFiles.Load() == 0 })
	})
}

// despiteEviction fails if a check that counts on the kernel's pages does so three times. The kernel may evict any page, even
// with memory to spare, as DAMON's reclaim does. check returns what is wrong, or nothing.
func despiteEviction(t *testing.T, check func() string) {
	t.Helper()
	for range 3 {
		complaint := check()
		if complaint == "" {
			return
		}
		t.Log(complaint)
	}
	t.Error("no try succeeded")
}
