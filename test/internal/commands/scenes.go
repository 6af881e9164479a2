package commands

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

// object is one name of a planned tree. A hard link has the path of its file as its target.
type object struct {
	kind, target string
	size         int
	content      byte
	mode         uint32
	owner        int
	seconds      int64
}

// plan is a tree, by the paths below its top. Its names are few, so that two plans meet.
type plan map[string]object

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (p plan) paths() []string { return slices.Sorted(maps.Keys(p)) }

func (p plan) ofKind(kind string) []string {
	return slices.DeleteFunc(p.paths(), func(name string) bool { return p[name].kind != kind })
}

// drop removes a name, what is below it, and the links to those.
func (p plan) drop(name string) {
	isGone := func(other string) bool { return other == name || strings.HasPrefix(other, name+"/") }
	maps.DeleteFunc(p, func(other string, o object) bool { return isGone(other) || o.kind == "link" && isGone(o.target) })
}

// grow puts an object at a random name, in the place of whatever is there. Only directories are ever called "dir".
func (p plan) grow(r *rand.Rand, kinds []string) {
	base := pick(r, "a", "b", "c.o", "dir", "é x", "new\nline", "-f")
	name := path.Join(pick(r, p.ofKind("dir")...), base)
	p.drop(name)
	o := object{
		kind: pick(r, kinds...), size: pick(r, 0, 1, 4097, 200<<10), content: byte(r.IntN(256)),
		mode: pick[uint32](r, 0o755, 0o700, 0o555), seconds: 1e9 + r.Int64N(1e8),
	}
	if os.Getuid() == 0 {
		o.owner = pick(r, 0, 0, 4242)
	}
	switch files := p.ofKind("file"); {
	case base == "dir":
		o.kind = "dir"
	case o.kind == "symlink":
		o.target = pick(r, "a", "b", "../a", "nowhere")
	case o.kind == "link" && len(files) > 0:
		o.target = pick(r, files...)
	case o.kind == "link":
		o.kind = "file"
	}
	p[name] = o
}

func randomPlan(r *rand.Rand, kinds []string) plan {
	p := plan{".": {kind: "dir", mode: 0o755, seconds: 1e9}}
	for range 5 + r.IntN(35) {
		p.grow(r, kinds)
	}
	return p
}

// varied returns an older or newer state of a tree. With sly, some files differ in nothing but their content.
func (p plan) varied(r *rand.Rand, kinds []string, sly bool) plan {
	p = maps.Clone(p)
	for range r.IntN(12) {
		name := pick(r, p.paths()...)
		o := p[name]
		switch change := r.IntN(7); {
		case change == 0 && name != ".":
			p.drop(name)
			continue
		case change == 1:
			o.mode = 0o750
		case change == 2:
			o.seconds += pick[int64](r, -5, 5)
		case change == 3:
			o.seconds, o.content = o.seconds+pick[int64](r, -7, 7), o.content+1
		case change == 4 && sly:
			o.content++
		case change == 5 && o.kind == "link":
			o = p[o.target]
		default:
			p.grow(r, kinds)
			continue
		}
		p[name] = o
	}
	return p
}

// build makes the tree, whose top must not exist.
func (p plan) build(s site, top string) {
	var links []string
	for _, name := range append([]string{"."}, slices.DeleteFunc(p.paths(), func(name string) bool { return name == "." })...) {
		switch o, at := p[name], path.Join(top, name); o.kind {
		case "dir":
			rig.Must(s, os.Mkdir(at, 0o755))
		case "symlink":
			rig.Must(s, os.Symlink(o.target, at))
		case "fifo":
			rig.Must(s, syscall.Mkfifo(at, 0o644))
		case "link":
			links = append(links, name)
		default:
			rig.WriteFile(s, at, rig.Noise(o.content, o.size))
		}
	}
	for _, name := range links {
		rig.Must(s, os.Link(path.Join(top, p[name].target), path.Join(top, name)))
	}
	for name, o := range p {
		at, when := path.Join(top, name), unix.Timespec{Sec: o.seconds, Nsec: 123456789}
		if o.kind == "link" {
			continue
		}
		if o.owner != 0 {
			rig.Must(s, os.Lchown(at, o.owner, o.owner))
		}
		if o.kind != "symlink" {
			rig.Must(s, syscall.Chmod(at, o.mode))
		}
		rig.Must(s, unix.UtimesNanoAt(unix.AT_FDCWD, at, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW))
	}
}

// end is a directory as the commands name it, and as this machine sees it.
type end struct{ operand, seen string }

// scene is one random case: the same trees "from" and "to", once for the reference and once for us.
type scene struct {
	site
	*rand.Rand
	theirs   string
	from, to end
}

// newScene takes the site's own directory as this machine sees it.
func newScene(s site, seen string, seed uint64) scene {
	c := scene{site: s, Rand: rand.New(rand.NewPCG(seed, 0)), theirs: s.TempDir()}
	for _, e := range []*end{&c.from, &c.to} {
		name := "/" + rig.Name()
		*e = pick(c.Rand, end{s.local + name, s.local + name}, end{s.remote + name, seen + name}, end{s.remote + name, seen + name})
		rig.Must(s, os.Mkdir(e.seen, 0o755))
	}
	return c
}

// plant leaves "to" out if its plan is nil.
func (c scene) plant(from, to plan) {
	from.build(c.site, c.theirs+"/from")
	from.build(c.site, c.from.seen+"/from")
	if to != nil {
		to.build(c.site, c.theirs+"/to")
		to.build(c.site, c.to.seen+"/to")
	}
}

// below returns a plan that has p as its only entry.
func (p plan) below(name string) plan {
	outer := plan{".": p["."]}
	for inner, o := range p {
		if o.kind == "link" {
			o.target = path.Join(name, o.target)
		}
		outer[path.Join(name, inner)] = o
	}
	return outer
}

func (c scene) someFlags(choices ...string) (flags []string) {
	for _, flag := range choices {
		if c.IntN(3) == 0 {
			flags = append(flags, flag)
		}
	}
	return flags
}

func (c scene) somePatterns() (flags []string) {
	for range c.IntN(3) {
		flags = append(flags, fmt.Sprint("--exclude=", pick(c.Rand, "a", "*.o", "/b", "/from/b", "dir/", "dir/a", "dir/**", "**/b/?", "[!a-c]*e", "dir/***", "/*/a", "+ a")))
	}
	return flags
}
