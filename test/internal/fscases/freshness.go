package fscases

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"rdmafs/internal/test/rig"
)

var freshnessCases = []testCase{
	{"an open sees what was closed", 0, func(p pair) {
		log := ""
		for i := range 8 {
			writer, reader := p.a("log"), p.b("log")
			if i%2 == 1 {
				writer, reader = reader, writer
			}
			rig.Shell(p, "/", fmt.Sprintf("echo line %d >>%s", i, writer))
			log += fmt.Sprintln("line", i)
			rig.WantFile(p, reader, log)
		}
		for i := range 3 {
			nextTick()
			file := rig.Open(p, p.a("log"), os.O_WRONLY)
			rig.WriteAt(p, file, 0, fmt.Sprint(i))
			p.must(file.Close())
			rig.WantFile(p, p.b("log"), fmt.Sprint(i)+log[1:])
		}
	}},
	{"an append goes to the end that another client made", 0, func(p pair) {
		want := ""
		for i, path := range slices.Repeat([]string{p.a("log"), p.b("log")}, 3) {
			line := strings.Repeat(fmt.Sprint(i), 5000)
			file := rig.Open(p, path, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
			_, err := file.WriteString(line)
			p.must(err)
			p.must(file.Close())
			want += line
		}
		rig.WantFile(p, p.a("log"), want)
		rig.WantFile(p, p.b("log"), want)
	}},
	{"a file is truncated, replaced, rotated and removed elsewhere", 0, func(p pair) {
		rig.WriteFile(p, p.a("f"), "the first version")
		rig.WantFile(p, p.b("f"), "the first version")
		for _, step := range []struct{ script, want string }{
			{"truncate -s 3 f", "the"},
			{"printf replaced >new; mv new f", "replaced"},
			{"mv f f.1; printf rotated >f", "rotated"},
			{"rm f; printf again >f", "again"},
		} {
			nextTick()
			rig.Shell(p, p.a(""), step.script)
			rig.WantFile(p, p.b("f"), step.want)
		}
		p.must(os.Remove(p.a("f")))
		_, err := os.ReadFile(p.b("f"))
		rig.WantError(p, err, syscall.ENOENT)
	}},
	{"a tree is replaced elsewhere", 0, func(p pair) {
		for _, version := range []string{"one", "two", "three"} {
			rig.Shell(p, p.a(""), "rm -rf top; mkdir -p top/mid/low; printf "+version+" >top/mid/low/f")
			rig.WantFile(p, p.b("top/mid/low/f"), version)
		}
	}},
	{"a lock file or directory that was removed elsewhere can be made", 0, func(p pair) {
		for _, take := range []func(string) error{
			func(path string) error { return os.Mkdir(path, 0o755) },
			func(path string) error { return syscall.Mknod(path, syscall.S_IFREG|0o644, 0) },
			func(path string) error { return os.Symlink("owner", path) },
		} {
			p.must(take(p.a("lock")))
			rig.WantError(p, take(p.b("lock")), syscall.EEXIST)
			p.must(os.Remove(p.a("lock")))
			p.must(take(p.b("lock")))
			rig.WantError(p, take(p.a("lock")), syscall.EEXIST)
			p.must(os.Remove(p.b("lock")))
		}
	}},
	{"a listing brings lookups up to date", 0, func(p pair) {
		rig.WriteFile(p, p.a("old"), "")
		p.stat(p.b("old"))
		rig.WantError(p, syscall.Access(p.b("new"), 0), syscall.ENOENT)
		nextTick()
		p.must(os.Rename(p.a("old"), p.a("new")))
		rig.Want(p, "the listing", strings.Join(p.list(p.b("")), " "), "new")
		p.stat(p.b("new"))
		rig.Eventually(p, "the old name is gone", func() bool { return syscall.Access(p.b("old"), 0) != nil })
	}},
	{"a name that a listing lacked is still looked up", 0, func(p pair) {
		p.list(p.b(""))
		rig.WriteFile(p, p.a("late"), "x")
		rig.WantFile(p, p.b("late"), "x")
	}},
	{"creating a file that appeared elsewhere opens it", 0, func(p pair) {
		for name, flags := range map[string]int{"kept": 0, "truncated": os.O_TRUNC} {
			rig.WantError(p, syscall.Access(p.b(name), 0), syscall.ENOENT)
			rig.WriteFile(p, p.a(name), "theirs")
			p.must(rig.Open(p, p.b(name), os.O_WRONLY|os.O_CREATE|flags).Close())
		}
		rig.WantFile(p, p.a("kept"), "theirs")
		rig.WantFile(p, p.a("truncated"), "")
	}},
	{"the working directory survives a change to its parent", 0, func(p pair) {
		p.must(os.Mkdir(p.a("sub"), 0o755))
		nextTick()
		got := rig.Shell(p, p.b("sub"), fmt.Sprintf("touch %s; ls .. >/dev/null; /bin/pwd -P", p.a("other")))
		rig.Want(p, "the working directory", got, p.b("sub")+"\n")
	}},
}
