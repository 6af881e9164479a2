package commands

import (
	"strings"

	"rdmafs/internal/test/rig"
)

func makesDirectoriesLikeCoreutils(s site) {
	rig.Shell(s, s.local, "mkdir d; echo >f; ln -s d link; ln -s absent dangling")
	s.must("cp", "-a", s.local+"/.", s.remote)
	for _, line := range []string{
		"@new", "@new", "@a/b", "-p @a/b/c/", "-p @a/b", "-p @f", "-p @f/x", "-p @link", "-p @link/", "-p @link/x/y", "-p @dangling", "-p @dangling/x",
		"-p @p/../q/.", "@one @f @two",
	} {
		want := rig.Exec(s, "mkdir", strings.Fields(strings.ReplaceAll(line, "@", s.local+"/"))...)
		got := s.run(strings.Fields("mkdir " + strings.ReplaceAll(line, "@", s.remote+"/"))...)
		rig.Want(s, "the status of mkdir "+line, got.Status, want.Status)
	}
	rig.Want(s, "the tree", strings.ReplaceAll(s.must("ls", "-R", s.remote), s.remote, s.local), rig.Shell(s, "/", "ls -R "+s.local))
	rig.Want(s, "the mode", s.must("ls", "-ld", s.at("a/b"))[:10], rig.Shell(s, s.local, "ls -ld a/b")[:10])
	s.run("mkdir", "-o", "ro", s.at("never")).FailInOneLine(s, 1, "read-only")
}

func expandsPatternsLikeAShell(s site) {
	rig.Shell(s, s.local, "mkdir d1 d2 .d3; touch a.pt b.pt .c.pt 'x[1]' 'y*' yz '%41' d1/f d2/g .d3/f; ln -s d1 link; ln -s absent dangling")
	s.must("cp", "-a", s.local+"/.", s.remote)
	for _, pattern := range []string{"*", "*.pt", ".*.pt", "?.pt", "[!a].pt", "[a-b].p?", "*/", "*/f", "d?/*", `x\[1\]`, "x[*", `y\*`, "d*ing", "d1/../*.pt", "[a-z_-].pt", "x?[[:digit:]][]]"} {
		got := strings.ReplaceAll(s.must("ls", "-d", "--glob", s.at(pattern)), s.remote+"/", "")
		rig.Want(s, pattern, got, rig.Shell(s, s.local, "ls -d "+pattern))
	}
	url := "nfs://" + strings.Replace(s.remote, ":/", "/", 1)
	rig.Want(s, "a URL", s.must("ls", "--glob", url+"/?41"), url+"/%2541\n")

	s.run("ls", s.at("*.pt")).FailInOneLine(s, 2, "no such file", "--glob")
	s.run("rm", "-f", s.at("*.pt")).FailInOneLine(s, 0, "--glob")
	s.run("rm", "--glob", s.at("*.none")).FailInOneLine(s, 1, "nothing matches")
	s.run("mkdir", "-p", "--glob", s.at("*/new")).FailInOneLine(s, 1, "nothing matches")
	s.must("rm", "-f", "--glob", s.at("*.none"))
	s.must("rm", "-f", s.at("y*"))
	s.must("cp", s.local+"/x[1]", s.at("d1"))
	s.must("rm", "-f", "--glob", s.at("d1/x[1]"), s.at("d1/x*"))
	rig.Want(s, "a match that is spelt as a pattern without one", s.must("ls", s.at("d1")), "f\n")
	s.must("cp", "--glob", s.at("*.pt"), s.at("d2"))
	s.must("cp", "--glob", s.at("a.p?"), s.at("d2/*"))
	s.must("rm", "--glob", s.at("*.pt"), s.local+"/x[1]")
	rig.Want(s, "what is left", s.must("ls", "-A", s.remote)+s.must("ls", s.at("d2")), "%41\n.c.pt\n.d3\nd1\nd2\ndangling\nlink\nx[1]\nyz\n*\na.pt\nb.pt\ng\n")
}
