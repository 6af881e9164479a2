package commands

import (
	"os"
	"slices"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

// site is a new directory on an export, and a local one.
type site struct {
	*testing.T
	export        rig.Export
	remote, local string
	Features
}

func (s site) at(name string) string { return s.remote + "/" + name }

func (s site) run(args ...string) rig.Result {
	s.Helper()
	return rig.Run(s, append(args, "-o", s.export.Options)...)
}

// must returns the output of a command that has to succeed without a word.
func (s site) must(args ...string) string {
	s.Helper()
	result := s.run(args...)
	rig.Want(s, "what "+strings.Join(args, " ")+" said", result.Stderr, "")
	return result.Succeed(s)
}

// Features is what a server lets a client set.
type Features struct {
	Xattrs, SetID, POSIXACLs bool
	// NoLinkTimes is for Ganesha, which says that it has set the times of a symbolic link, and has not.
	NoLinkTimes bool
}

// Run checks the commands on an export.
func Run(t *testing.T, export rig.Export, has Features) {
	for name, test := range map[string]func(site){
		"cp -a agrees with coreutils": copiesLikeCoreutils, "where a copy goes": placesCopies, "refusals": refuses,
		"overwriting and updating": overwrites, "links lead nowhere": staysInside, "ls and du agree with coreutils": listsLikeCoreutils, "streams": streams,
		"a link onto its target": refusesALinkOntoItsTarget, "a directory within its namesake": unpacksADirectoryWithinItsNamesake,
		"nothing is lost": losesNothingThatCoreutilsKeeps, "two removals": twoRemovalsOfOneTreeSucceed,
		"ACLs": keepsACLsOrLetsNobodyIn, "a replaced file": replacesLikeCoreutils,
		"pipes stay": keepsPipes, "descriptors": keepsWhatADescriptorLeadsTo, "a link to nowhere": refusesADanglingDestination,
		"mkdir": makesDirectoriesLikeCoreutils, "patterns": expandsPatternsLikeAShell,
		"another user's pipe": copiesAPipeThatItMayNotOpen,
	} {
		t.Run(name, func(t *testing.T) {
			s := site{t, export, strings.TrimSuffix(export.Source, "/") + "/" + rig.Name(), t.TempDir(), has}
			s.must("cp", "-r", s.local, s.remote)
			test(s)
		})
	}
}

func placesCopies(s site) {
	rig.Shell(s, s.local, "mkdir -p d/e; echo 1 >d/e/f; echo 2 >g; ln -s g link; echo 3 >h:i")
	s.must("cp", "-r", s.local+"/d", s.at("new"))
	s.must("cp", "-r", s.local+"/d/", s.at("new"))
	s.must("cp", "-r", s.local+"/d/e/.", s.at(""))
	s.must("cp", s.local+"/g", s.local+"/link", s.local+"/h:i", s.at("new/e/"))
	rig.Want(s, "the tree", strings.ReplaceAll(s.must("ls", "-R", s.remote), s.remote, ""),
		":\nf\nnew\n\n/new:\nd\ne\n\n/new/d:\ne\n\n/new/d/e:\nf\n\n/new/e:\nf\ng\nh:i\nlink\n")
	rig.Want(s, "the files", s.must("cat", s.at("new/e/link"), s.at("new/d/e/f"), s.local+"/g"), "2\n1\n2\n")
}

func refuses(s site) {
	rig.Shell(s, s.local, "mkdir -p d/e; echo 1 >f; echo 2 >d/f")
	s.must("cp", "-r", s.local+"/.", s.remote)
	for says, args := range map[string][]string{
		"same file": {"cp", s.at("f"), s.at("d/../f")}, "into itself": {"cp", "-r", s.at("d"), s.at("d/e")},
		"add -r": {"cp", s.at("d"), s.local + "/x"}, "no such file": {"cp", s.at("absent"), s.local}, "not a directory": {"cp", s.at("f"), s.at("f"), s.at("x")},
		"the same name": {"cp", s.at("f"), s.at("d/f"), s.local + "/d/e"}, "the destination exists": {"cp", "-r", s.at("d"), s.at("f")},
		"write host:/path": {"cp", s.local + "/f", "server:data"}, "top of an export": {"rm", "-r", s.export.Source},
		"is a directory": {"rm", s.at("d")}, "are not removed": {"rm", "-r", s.at("d/.")}, "read-only": {"rm", "-o", "ro", s.at("f")},
		"usage:": {"cp", s.at("f")},
	} {
		s.run(args...).FailInOneLine(s, 1, says)
	}
	s.run("ls", s.at("absent")).FailInOneLine(s, 2, "absent")
	s.must("rm", "-f", s.at("absent"))
	s.run("cp", s.at("absent"), s.at("f"), s.at("d/e")).FailInOneLine(s, 1, "absent")
	rig.Want(s, "the files", s.must("cat", s.at("f"), s.at("d/f"), s.at("d/e/f")), "1\n2\n1\n")
}

func overwrites(s site) {
	rig.Shell(s, s.local, "echo older and longer >old; chmod 600 old; touch -d @1000 old; echo new >new; chmod 644 new")
	s.must("cp", "-a", s.local+"/old", s.at("f"))
	s.must("cp", "-u", s.local+"/new", s.at("f"))
	s.must("cp", "-u", s.local+"/old", s.at("f"))
	rig.Want(s, "the file", s.must("cat", s.at("f")), "new\n")
	rig.WantText(s, s.must("ls", "-l", s.at("f")), "-rw------- 1 ")
}

func staysInside(s site) {
	rig.Shell(s, s.local, "mkdir -p outside from/d to; echo safe >outside/f; echo evil | tee from/f >from/d/f; ln -s ../outside to/d; ln -s ../outside/f to/f")
	s.must("cp", "-r", s.local+"/from/.", s.remote)
	s.run("cp", "-r", s.at("."), s.local+"/to").FailInOneLine(s, 1, "not a directory")
	s.must("cp", "-a", s.local+"/to", s.local+"/outside", s.remote)
	s.must("rm", "-r", s.at("to"), s.local+"/to")
	rig.Want(s, "the files outside", s.must("cat", s.local+"/outside/f", s.at("outside/f")), "safe\nsafe\n")
}

func listsLikeCoreutils(s site) {
	rig.Shell(s, s.local, "mkdir -p t/d/e t/empty; cd t; head -c 1234567 /dev/urandom >d/big; ln d/big d/again; echo >.hidden; echo >Z; chmod 1751 Z; touch -d @1000 Z; ln -s d link; mkfifo p")
	s.must("cp", "-a", s.local+"/t", s.remote)
	m := s.export.Mount(s)
	mounted := m.Path(s.remote[strings.LastIndex(s.remote, "/"):])
	for _, command := range []string{
		"ls -la t/d t/empty", "ls -laR t", "ls -aA t", "ls -ltr t", "ls -tS t", "ls -St t/Z t/d t/empty t/d/big", "ls -d t/link t", "ls -ld t/d t/link",
		"du -d 1 t", "du -d0 t", "du -b t/d/big t/Z t/link",
		"ls t", "ls -lR t", "ls -A t/link t/Z t", "ls -l t/link", "ls -lhR t", "du t", "du -sh t", "du -h t/d t t/Z",
	} {
		want := strings.SplitAfter(rig.Shell(s, mounted, command), "\n")
		for _, top := range []string{s.remote, mounted} {
			got := strings.SplitAfter(strings.ReplaceAll(s.must(strings.Fields(strings.ReplaceAll(command, " t", " "+top+"/t"))...), top+"/", ""), "\n")
			if command[0] == 'd' {
				slices.Sort(got)
				slices.Sort(want)
			}
			rig.Want(s, command+" in "+top, strings.Join(got, ""), strings.Join(want, ""))
		}
	}
}

func streams(s site) {
	data := rig.Noise(1, 3<<20+1)
	rig.WriteFile(s, s.local+"/f", data)
	rig.Shell(s, s.local, "cat f | "+rig.Binary+" cp /dev/stdin "+s.at("f")+" -o "+s.export.Options)
	rig.WantBytes(s, []byte(s.must("cp", s.at("f"), "/dev/stdout")), data)
	s.must("cp", s.at("f"), os.DevNull)
}
