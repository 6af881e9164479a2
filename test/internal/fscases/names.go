package fscases

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

// manyNames is enough long names to need several pages of a listing.
const manyNames = 700

func (p pair) fill(dir string) (names []string) {
	rig.WriteFile(p, dir+"/first", "")
	for i := range manyNames {
		name := fmt.Sprintf("%04d%s", i, strings.Repeat("n", 240))
		p.must(os.Link(dir+"/first", dir+"/"+name))
		names = append(names, name)
	}
	return append(names, "first")
}

// readNames returns the names in the next few hundred bytes of a listing.
func (p pair) readNames(dir *os.File) []string {
	raw := make([]byte, 600)
	n, err := unix.Getdents(int(dir.Fd()), raw)
	p.must(err)
	_, _, names := unix.ParseDirent(raw[:n], -1, nil)
	return names
}

var nameCases = []testCase{
	{"every kind of object can be made, renamed and removed", 0, func(p pair) {
		target := strings.Repeat("long/", 200)
		p.must(os.Mkdir(p.a("dir"), 0o750))
		p.must(os.Symlink(target, p.a("dir/link")))
		p.must(syscall.Mkfifo(p.a("dir/fifo"), 0o600))
		p.must(syscall.Mknod(p.a("dir/plain"), syscall.S_IFREG|0o640, 0))
		p.must(os.Rename(p.a("dir"), p.a("moved")))
		for name, mode := range map[string]uint32{"": syscall.S_IFDIR | 0o750, "fifo": syscall.S_IFIFO | 0o600, "plain": syscall.S_IFREG | 0o640} {
			rig.Want(p, "the mode of "+name, p.stat(p.b("moved/"+name)).Mode, mode)
		}
		got, err := os.Readlink(p.b("moved/link"))
		p.must(err)
		rig.Want(p, "the target", got, target)
		p.must(os.RemoveAll(p.b("moved")))
		rig.Want(p, "the number of names left", len(p.list(p.a(""))), 0)
	}},
	{"errors are those of a local disk", 0, func(p pair) {
		p.must(os.MkdirAll(p.a("full/sub"), 0o755))
		p.must(os.Mkdir(p.a("empty"), 0o755))
		rig.WriteFile(p, p.a("file"), "x")
		_, exclusive := os.OpenFile(p.b("file"), os.O_CREATE|os.O_EXCL, 0o644)
		rig.WantError(p, exclusive, syscall.EEXIST)
		rig.WantError(p, os.Mkdir(p.b("full"), 0o755), syscall.EEXIST)
		rig.Want(p, "rmdir", syscall.Rmdir(p.b("full")), error(syscall.ENOTEMPTY))
		rig.Want(p, "rename", syscall.Rename(p.b("empty"), p.b("full")), error(syscall.ENOTEMPTY))
		rig.WantError(p, syscall.Unlink(p.b("absent")), syscall.ENOENT)
		rig.WantError(p, os.Mkdir(p.b(strings.Repeat("x", 256)), 0o755), syscall.ENAMETOOLONG)
		rig.WantError(p, unix.Renameat2(unix.AT_FDCWD, p.b("file"), unix.AT_FDCWD, p.b("empty"), unix.RENAME_EXCHANGE), syscall.EINVAL)
	}},
	{"names may hold any bytes", 0, func(p pair) {
		names := []string{" ", "-", "...", "a\nb", `a\b:c*`, strings.Repeat("x", 255), "é日本"}
		if p.features&OnlyUTF8 == 0 {
			names = append(names, "\xff\xfe")
		}
		slices.Sort(names)
		for _, name := range names {
			rig.WriteFile(p, p.a(name), name)
			rig.WantFile(p, p.b(name), name)
		}
		rig.Want(p, "the listing", fmt.Sprintf("%q", p.list(p.b(""))), fmt.Sprintf("%q", names))
	}},
	{"hard links share an inode and its data", 0, func(p pair) {
		rig.WriteFile(p, p.a("one"), "old")
		p.must(os.Link(p.a("one"), p.a("two")))
		rig.WriteFile(p, p.a("two"), "new")
		rig.WantFile(p, p.a("one"), "new")
		rig.Want(p, "the inode", p.stat(p.b("two")).Ino, p.stat(p.a("one")).Ino)
		rig.Want(p, "the link count", p.stat(p.a("one")).Nlink, 2)
		p.must(os.Remove(p.a("two")))
		rig.Want(p, "the link count", p.stat(p.a("one")).Nlink, 1)
	}},
	{"a listing resumes from any offset and survives deletions", 0, func(p pair) {
		want := p.fill(p.a(""))
		dir := rig.Open(p, p.b(""), os.O_RDONLY)
		marks := map[int64]string{}
		for range manyNames / 3 {
			offset, err := dir.Seek(0, io.SeekCurrent)
			p.must(err)
			if names := p.readNames(dir); len(names) > 0 && len(marks) < 5 {
				marks[offset] = names[0]
			}
		}
		other := rig.Open(p, p.a(""), os.O_RDONLY)
		for offset, name := range marks {
			for _, resumed := range []*os.File{dir, other} {
				_, err := resumed.Seek(offset, io.SeekStart)
				p.must(err)
				rig.Want(p, "the name after a seek", p.readNames(resumed)[0], name)
			}
		}

		var seen []string
		dir = rig.Open(p, p.b(""), os.O_RDONLY)
		for names := p.readNames(dir); len(names) > 0; names = p.readNames(dir) {
			for _, name := range names {
				p.must(syscall.Unlink(p.b(name)))
				seen = append(seen, name)
			}
		}
		slices.Sort(seen)
		rig.Want(p, "whether every name was listed once", slices.Equal(seen, want), true)
	}},
	{"an open file outlives its name", 0, func(p pair) {
		for _, lose := range []func() error{
			func() error { return os.Remove(p.a("f")) },
			func() error { rig.WriteFile(p, p.a("new"), "new"); return os.Rename(p.a("new"), p.a("f")) },
		} {
			file, data := rig.Open(p, p.a("f"), os.O_RDWR|os.O_CREATE|syscall.O_DIRECT), rig.Noise(1, 300_000)
			p.must(lose())
			rig.WriteAt(p, file, 0, data)
			got, err := io.ReadAll(file)
			p.must(err)
			rig.WantBytes(p, got, data)
			var info syscall.Stat_t
			p.must(syscall.Fstat(int(file.Fd()), &info))
			rig.Want(p, "the link count", info.Nlink, 0)
			p.must(file.Close())
		}
		rig.WantFile(p, p.a("f"), "new")
		rig.Eventually(p, "the silly-renamed files are gone", func() bool { return slices.Equal(p.list(p.b("")), []string{"f"}) })
	}},
	{"a tree that holds an open file can be removed", 0, func(p pair) {
		p.must(os.MkdirAll(p.a("build/lib"), 0o755))
		rig.WriteFile(p, p.a("build/lib/code"), "code")
		file := rig.Open(p, p.a("build/lib/code"), os.O_RDONLY|syscall.O_DIRECT)
		rig.Shell(p, p.a(""), "rm -r build")
		got, err := io.ReadAll(file)
		p.must(err)
		rig.WantBytes(p, got, "code")
		p.must(file.Close())
		rig.Eventually(p, "the silly-renamed file is gone", func() bool { return len(p.list(p.b(""))) == 0 })
	}},
	{"statfs reports the server's space", 0, func(p pair) {
		var space syscall.Statfs_t
		p.must(syscall.Statfs(p.a(""), &space))
		if space.Blocks == 0 || space.Bfree > space.Blocks || space.Namelen < 255 {
			p.Fatalf("statfs gave %+v", space)
		}
	}},
}
