package fscases

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

var sillyCases = []testCase{
	{"a directory can be removed as its silly-renamed file goes", 0, func(p pair) {
		for range 5 {
			p.must(os.Mkdir(p.a("dir"), 0o755))
			file := rig.Open(p, p.a("dir/f"), os.O_RDWR|os.O_CREATE)
			p.must(os.Remove(p.a("dir/f")))
			p.must(file.Close())
			rig.Want(p, "the number of names", len(p.list(p.a("dir"))), 0)
			p.must(syscall.Rmdir(p.a("dir")))
		}
	}},
	{"a file without a name can be given one", 0, func(p pair) {
		file := rig.Open(p, p.a(""), os.O_RDWR|unix.O_TMPFILE)
		rig.WriteAt(p, file, 0, "data")
		p.must(unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", file.Fd()), unix.AT_FDCWD, p.a("f"), unix.AT_SYMLINK_FOLLOW))
		rig.Want(p, "the link count while it is open", p.stat(p.a("f")).Nlink, 1)
		p.must(file.Close())
		rig.Want(p, "the link count as it closes", p.stat(p.a("f")).Nlink, 1)
		rig.Eventually(p, "the silly name is gone", func() bool { return slices.Equal(p.list(p.b("")), []string{"f"}) })
		rig.Want(p, "the link count afterwards", p.stat(p.a("f")).Nlink, 1)
		rig.WantFile(p, p.b("f"), "data")
	}},
	{"a file that is replaced again and again can always be read", 0, func(p pair) {
		rig.WriteFile(p, p.a("f"), "data")
		replaced := make(chan error, 1)
		go func() {
			var err error
			for range 15 {
				err = cmp.Or(err, os.WriteFile(p.a("new"), []byte("data"), 0o644), os.Rename(p.a("new"), p.a("f")))
			}
			replaced <- err
		}()
		for len(replaced) == 0 {
			rig.WantFile(p, p.a("f"), "data")
		}
		p.must(<-replaced)
	}},
	{"a rename that fails leaves an open file its name", 0, func(p pair) {
		rig.WriteFile(p, p.a("source"), "")
		rig.WriteAt(p, rig.Open(p, p.a("f"), os.O_RDWR|os.O_CREATE), 0, "kept")
		p.must(os.Remove(p.b("source")))
		rig.WantError(p, syscall.Rename(p.a("source"), p.a("f")), syscall.ENOENT)
		rig.WantFile(p, p.a("f"), "kept")
		rig.Want(p, "the names", fmt.Sprint(p.list(p.b(""))), "[f]")
	}},
}
