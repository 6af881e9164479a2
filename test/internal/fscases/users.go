package fscases

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"rdmafs/internal/test/rig"
)

// user is the options of setpriv(1) that become somebody.
type user string

const (
	member   user = "--reuid 1500 --regid 1500 --groups 4242"
	lapsed   user = "--reuid 1500 --regid 1500 --clear-groups"
	outsider user = "--reuid 1501 --regid 1501 --clear-groups"
)

// as runs a script in the second mount.
func (p pair) as(who user, script string) rig.Result {
	p.Helper()
	return rig.Exec(p, "setpriv", append(strings.Fields(string(who)), "bash", "-ec", `cd "$0"; `+script, p.b(""))...)
}

// refused checks that each script fails with the given error.
func (p pair) refused(who user, errno syscall.Errno, scripts ...string) {
	p.Helper()
	for _, script := range scripts {
		if result := p.as(who, script); result.Status == 0 || !strings.Contains(strings.ToLower(result.Stderr), errno.Error()) {
			p.Errorf("%q as %q gave %+v, want %q", script, who, result, errno)
		}
	}
}

func (p pair) owner(path string) string {
	p.Helper()
	stat := p.stat(path)
	return fmt.Sprint(stat.Uid, ":", stat.Gid)
}

var userCases = []testCase{
	{"nothing cached for a group is shown outside it", Users, func(p pair) {
		rig.Shell(p, p.a(""), "mkdir team; chown 0:4242 team; chmod 2770 team")
		const look = "ls -lR team; cat team/sub/plan; readlink team/link; ! stat team/absent"
		p.as(member, "mkdir team/sub; echo x >team/sub/plan; ln -s sub team/link; "+look).Succeed(p)
		rig.Want(p, "the owner", p.owner(p.a("team/sub/plan")), "1500:4242")
		for _, who := range []user{outsider, lapsed} {
			p.as(member, look).Succeed(p)
			p.refused(who, syscall.EACCES, "stat team/sub/plan", "cat team/sub/plan", "ls team", "readlink -v team/link",
				"stat team/absent", "cd team", "touch team/new")
		}
	}},
	{"a file's mode holds for pages that another user has read", Users, func(p pair) {
		p.as(member, "echo secret >f; cp /bin/true run; mkdir list; touch list/f").Succeed(p)
		p.as(outsider, "cat f; ./run; ls -l list").Succeed(p)
		nextTick()
		rig.Shell(p, p.a(""), "chmod 600 f; chmod 744 run list")
		p.as(member, "cat f; ./run; ls -l list").Succeed(p)
		p.as(outsider, "test ! -r f; test ! -x run; test $(ls list) = f").Succeed(p)
		p.refused(outsider, syscall.EACCES, "cat f", "echo >>f", "./run", "ls -l list", "stat list/f")
		p.refused(outsider, syscall.EPERM, "chmod 644 f", "chown 1501 f", "touch -c -d yesterday f")
	}},
	{"an ordinary user writes a file that was created read-only, and only then", Users, func(p pair) {
		p.as(member, "umask 222; { echo one; echo two; } >f").Succeed(p)
		p.refused(member, syscall.EACCES, "echo >>f", ": >f", `perl -e 'truncate "f", 1 or die $!'`)
		rig.WantFile(p, p.a("f"), "one\ntwo\n")
	}},
	{"a descriptor keeps the rights that it was opened with", Users, func(p pair) {
		rig.Shell(p, p.a(""), "umask 77; echo secret >f")
		rig.Shell(p, p.b(""), "setpriv "+string(outsider)+" cat <f >copy")
		rig.WantFile(p, p.a("copy"), "secret\n")
	}},
	{"a sticky directory protects a file that is open", Users, func(p pair) {
		rig.Shell(p, p.a(""), "mkdir -m 1777 tmp; echo kept >tmp/f; chmod 666 tmp/f")
		file := rig.Open(p, p.b("tmp/f"), os.O_RDONLY)
		p.refused(outsider, syscall.EPERM, "rm -f tmp/f", "touch mine; mv -f mine tmp/f")
		p.must(file.Close())
		rig.WantFile(p, p.a("tmp/f"), "kept\n")
		rig.Want(p, "the names", strings.Join(p.list(p.a("tmp")), " "), "f")
	}},
	{"set-id bits and devices have no effect, and a write clears the bits", Users, func(p pair) {
		rig.Shell(p, p.a(""), "cp /usr/bin/id .; chmod 4777 id; mknod -m 666 null c 1 3")
		rig.Want(p, "the user", p.as(member, "./id -u").Succeed(p), "1500\n")
		p.refused(member, syscall.EACCES, "cat null")
		rig.Want(p, "the mode", p.as(member, "echo >>id; stat -c %a id").Succeed(p), "777\n")
	}},
}
