package fscases

import (
	"fmt"
	"testing"

	"rdmafs/internal/test/rig"
)

// RunPrograms runs the cases that use real programs, which take longer than the rest.
func RunPrograms(t *testing.T, export rig.Export, features Feature) {
	run(t, export, features, programCases)
}

// sampleTree makes the directory "tree".
const sampleTree = `mkdir -p tree/sub; seq 50000 >tree/numbers; echo x >tree/sub/read-only; chmod 444 tree/sub/read-only
	ln tree/numbers tree/sub/same; ln -s ../numbers tree/sub/link; truncate -s 200K tree/sparse; touch -d 2001-02-03 tree/numbers tree/sub
	`

var programCases = []testCase{
	{"git clones, Go builds, and the other mount finds it sound", 0, func(p pair) {
		rig.NeedPrograms(p, "git", "go")
		origin := p.TempDir()
		rig.Shell(p, origin, `git init -q; echo 'module hello' >go.mod; echo hello >.gitignore
			echo 'package main; func main() { print("built") }' >main.go
			git add .; git -c user.name=t -c user.email=t@example.com commit -qm one`)
		rig.Shell(p, p.a(""), "git clone -q --template= --no-local "+origin+` clone; cd clone; go build
			echo more >>.gitignore; git -c user.name=t -c user.email=t@example.com commit -qam two; git gc -q`)
		rig.Want(p, "the output", rig.Shell(p, p.b("clone"), "git fsck --strict; git status --porcelain; ./hello 2>&1"), "built")
	}},
	{"tar finds no difference in what it extracted", 0, func(p pair) {
		source := p.TempDir()
		rig.Shell(p, source, sampleTree+"tar -cSf archive tree")
		rig.Shell(p, p.a(""), fmt.Sprintf("tar -xf %s/archive; tar -df %[1]s/archive; cd %s; tar -df %[1]s/archive", source, p.b("")))
	}},
	{"a second rsync copies nothing", 0, func(p pair) {
		rig.NeedPrograms(p, "rsync")
		script := fmt.Sprintf("rsync -aH tree %s; rsync -aHi tree %[1]s; rsync -aHic tree %s", p.a(""), p.b(""))
		rig.Want(p, "what was copied again", rig.Shell(p, p.TempDir(), sampleTree+script), "")
	}},
	{"a Python environment works from both mounts", 0, func(p pair) {
		rig.NeedPrograms(p, "python3")
		rig.Shell(p, p.a(""), `python3 -m venv --without-pip env; cd env/lib/*/site-packages; echo 'print("imported")' >sample.py`)
		for _, dir := range []string{p.a(""), p.b("")} {
			rig.Want(p, "the output", rig.Shell(p, dir, "env/bin/python -c 'import sample'"), "imported\n")
		}
	}},
	{"SQLite has two writers", Locks, func(p pair) {
		rig.NeedPrograms(p, "sqlite3")
		// A write-ahead log is shared through memory, so its writers have to be on one machine.
		for mode, second := range map[string]string{"delete": p.b(""), "wal": p.a("")} {
			rig.Shell(p, p.a(""), fmt.Sprintf(`sqlite3 %s 'pragma journal_mode=%[1]s; create table t(n)'
				insert() { seq -f 'insert into t values (%%g);' 5 | sqlite3 -bail -cmd '.timeout 300000' $1; }
				insert %[1]s & insert %s/%[1]s; wait $!`, mode, second))
			rig.Want(p, "the result", rig.Shell(p, p.b(""), "sqlite3 "+mode+" 'select count(*) from t; pragma integrity_check'"), "10\nok\n")
		}
	}},
}
