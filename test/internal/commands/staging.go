package commands

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rdmafs/internal/test/rig"
)

var everyKind = []string{"file", "file", "file", "dir", "dir", "symlink", "link", "fifo"}

// CompareStaging runs sync beside rsync, and cp and mv beside coreutils, on random trees. top is the export as this machine sees it.
func CompareStaging(t *testing.T, export rig.Export, top string, seeds uint64) {
	for name, test := range map[string]func(scene){
		"sync": syncsLikeRsync, "cp": copiesWithFlagsLikeCoreutils, "interrupted cp": leavesOnlyWholeCopies, "mv": movesLikeCoreutils,
	} {
		for seed := range seeds {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				test(newScene(site{T: t, export: export, remote: strings.TrimSuffix(export.Source, "/"), local: t.TempDir()}, top, seed))
			})
		}
	}
}

// recently is a time that recentTime matches.
const recently = 15e8

// recentTime matches, in a line of describe, a time that no plan gives and that two runs therefore do not share.
var recentTime = regexp.MustCompile(`\{(1[2-9]|[2-9]\d)\d{8} \d+\}`)

func (c scene) describe(dir string) []string {
	if _, err := os.Lstat(dir); os.IsNotExist(err) {
		return nil
	}
	lines := describe(c.site, dir)
	for i := range lines {
		lines[i] = recentTime.ReplaceAllString(lines[i], "{now}")
	}
	return lines
}

func (c scene) ours() []string {
	return append(c.describe(c.from.seen+"/from"), c.describe(c.to.seen+"/to")...)
}

func (c scene) wantSame(what string, want, got []string) {
	c.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		c.Fatalf("%s: -want +got:\n%s", what, diff)
	}
}

// command is one of ours, with the ends of its two operands.
type command struct {
	flags    []string
	from, to string
}

func (c scene) arguments(run command, more ...string) []string {
	return slices.Concat(run.flags, more, []string{c.from.operand + "/from" + run.from, c.to.operand + "/to" + run.to})
}

func (c scene) reference(run command, program ...string) rig.Result {
	return rig.Exec(c, program[0], slices.Concat(program[1:], run.flags[1:], []string{c.theirs + "/from" + run.from, c.theirs + "/to" + run.to})...)
}

// compare runs a command dry and then for good, and checks it against the reference's run.
func (c scene) compare(run command, theirs rig.Result) {
	c.Helper()
	c.Logf("%q", c.arguments(run))
	before := c.ours()
	dry := c.run(c.arguments(run, "--dry-run")...)
	c.wantSame("after a dry run", before, c.ours())
	ours := c.run(c.arguments(run, "-v")...)
	if (ours.Status == 0) != (theirs.Status == 0) {
		c.Fatalf("our status is %d and theirs %d:\n%s\n%s", ours.Status, theirs.Status, ours.Stderr, theirs.Stderr)
	}
	c.wantSame("the trees", append(c.describe(c.theirs+"/from"), c.describe(c.theirs+"/to")...), c.ours())
	// Which name of a file comes first, and so what is done for the others, is left to chance. So is what a killed command leaves.
	if said := "\n" + dry.Stdout + ours.Stdout; ours.Status == 0 && !strings.Contains(said, "\nlink ") && !strings.Contains(said, ".rdmafs-part-") {
		c.wantSame("what the dry run said", slices.Sorted(strings.Lines(ours.Stdout)), slices.Sorted(strings.Lines(dry.Stdout)))
	}
}

// interrupt sends a command a signal when it has named some changes, if it makes so many.
func (c scene) interrupt(run command) {
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	process, signal := exec.CommandContext(ctx, rig.Binary, c.arguments(run, "-v", "-o", c.export.Options)...), pick(c.Rand, syscall.SIGKILL, syscall.SIGTERM)
	// A server would go on with a killed command's calls while the trees are compared.
	// And a killed --delete cannot give a read-only directory that it spares its mode again.
	if c.to.operand != c.to.seen || slices.Contains(run.flags, "--delete") && slices.ContainsFunc(run.flags, isPattern) {
		signal = syscall.SIGTERM
	}
	process.Cancel = func() error { return process.Process.Signal(signal) }
	process.Stdout = &countdown{1 + c.IntN(8), cancel}
	_ = process.Run() // Any outcome will do.
}

func isPattern(flag string) bool { return strings.HasPrefix(flag, "--exclude") }

// countdown calls end after a number of lines.
type countdown struct {
	lines int
	end   func()
}

func (c *countdown) Write(text []byte) (int, error) {
	if c.lines -= strings.Count(string(text), "\n"); c.lines <= 0 {
		c.end()
	}
	return len(text), nil
}

// followable drops the symbolic links that lead to anything but a file.
func (p plan) followable() plan {
	for _, name := range p.ofKind("symlink") {
		if p[strings.TrimPrefix(name[:strings.LastIndex(name, "/")+1]+p[name].target, "./")].kind != "file" {
			p.drop(name)
		}
	}
	return p
}

func syncsLikeRsync(c scene) {
	run := command{slices.Concat([]string{"sync"}, c.someFlags("--delete", "--delete", "--checksum", "-L"), c.somePatterns()), pick(c.Rand, "", "/", "/."), pick(c.Rand, "", "/")}
	from := randomPlan(c.Rand, everyKind)
	to := from.varied(c.Rand, everyKind, slices.Contains(run.flags, "--checksum"))
	if slices.Contains(run.flags, "-L") {
		from = from.followable()
	}
	// Where the copy has links that the source lacks, rsync changes one name through another.
	for _, name := range to.ofKind("link") {
		if target := to[name].target; from[name] != to[name] || from[target].kind != "file" {
			to[name] = to[target]
		}
	}
	if run.from == "" {
		to = to.below("from")
	}
	c.plant(from, pick(c.Rand, to, to, to, nil))
	theirs := c.reference(run, "rsync", "-aH")
	c.reference(run, "rsync", "-aH") // The first run may make a hard link after it has given the directory its time.
	if theirs.Status == 0 && c.IntN(2) == 0 {
		c.interrupt(run)
	}
	c.compare(run, theirs)
	if theirs.Status == 0 {
		rig.Want(c, "what a second sync does", c.must(c.arguments(run, "-v")...), "")
	}
}

// plantForCopy returns a cp with random flags, and says whether its destination exists.
func (c scene) plantForCopy() (_ command, toExists bool) {
	run := command{slices.Concat([]string{"cp", pick(c.Rand, "-r", "-a")}, c.someFlags("-p", "-L", "-T", pick(c.Rand, "-n", "-u"))), pick(c.Rand, "", "/", "/."), ""}
	from := randomPlan(c.Rand, everyKind)
	if slices.Contains(run.flags, "-L") {
		from = from.followable()
	}
	// coreutils writes into what it finds, through links too, where we replace it. So the destination has only what both treat alike.
	to := from.varied(c.Rand, everyKind, true)
	for _, name := range from.ofKind("link") {
		to.drop(from[name].target)
	}
	for _, name := range to.paths() {
		switch o, source := to[name], from[name].kind; {
		case o.kind == "dir" && source == "dir":
			o.seconds = recently
			to[name] = o
		case o.kind != "file" || source != "file" && source != "" || slices.Contains(run.flags, "-L"):
			to.drop(name)
		}
	}
	if run.from != "/." && !slices.Contains(run.flags, "-T") {
		to = to.below("from")
	}
	to = pick(c.Rand, to, to, nil)
	c.plant(from, to)
	return run, to != nil
}

func copiesWithFlagsLikeCoreutils(c scene) {
	run, _ := c.plantForCopy()
	c.compare(run, c.reference(run, "cp"))
}

func leavesOnlyWholeCopies(c scene) {
	run, toExists := c.plantForCopy()
	source, old := c.describe(c.from.seen+"/from"), c.describe(c.to.seen+"/to")
	theirs := c.reference(run, "cp")
	c.interrupt(run)
	c.wantSame("the source", source, c.describe(c.from.seen+"/from"))
	allowed := fileContents(append(old, c.describe(c.theirs+"/to")...))
	for _, file := range fileContents(c.describe(c.to.seen + "/to")) {
		if !slices.Contains(allowed, file) && !strings.Contains(file, ".rdmafs-part-") {
			c.Errorf("%q left a file that is neither the old one nor a whole copy: %s", c.arguments(run), file)
		}
	}
	// As with coreutils, any other command finds what the interrupted one has made, and so does something else.
	has := func(flag string) bool { return slices.Contains(run.flags, flag) }
	if has("-a") && !has("-n") && !has("-u") && (toExists || has("-T") || run.from == "/.") {
		c.compare(run, theirs)
	}
}

// fileLine matches a line of describe that is about a file. It picks out the name, the size and the checksum.
var fileLine = regexp.MustCompile(`^(".*?") .* (\d+ [0-9a-f]+), with holes`)

func fileContents(lines []string) (files []string) {
	for _, line := range lines {
		if fields := fileLine.FindStringSubmatch(line); fields != nil {
			files = append(files, fields[1]+" "+fields[2])
		}
	}
	return files
}

func movesLikeCoreutils(c scene) {
	from := randomPlan(c.Rand, everyKind)
	to := from.varied(c.Rand, everyKind, true)
	c.plant(from, to)
	run := command{append([]string{"mv"}, c.someFlags("-n")...), "/" + pick(c.Rand, from.paths()[1:]...), "/" + pick(c.Rand, append(to.paths(), "new", "new", ".")...)}
	if run.from == "/." {
		run.from = ""
	}
	if c.IntN(3) > 0 {
		// A move between filesystems cannot keep a link to what stays behind.
		if len(from.ofKind("link")) > 0 {
			run.from = ""
		}
		c.compare(run, c.reference(run, "mv"))
		return
	}
	run = command{[]string{"mv"}, "", "/new"}
	c.interrupt(run)
	for _, name := range from.ofKind("file") {
		data, err := os.ReadFile(c.from.seen + "/from/" + name)
		if err != nil {
			data, err = os.ReadFile(c.to.seen + "/to/new/" + name)
		}
		rig.Must(c, err)
		rig.WantBytes(c, data, rig.Noise(from[name].content, from[name].size))
	}
}
