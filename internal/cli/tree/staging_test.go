package tree

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/intercept"
	"rdmafs/internal/nfs/local"
	"rdmafs/internal/test/rig"
)

// stage is a directory that two sites lead to. Each call of theirs, and of their files, goes through a hook.
type stage struct {
	*testing.T
	dir          string
	from, to     *Site
	onFrom, onTo intercept.Interceptor

	mu   sync.Mutex
	said []string
}

func send(ctx context.Context, c *intercept.Call) error { return c.Send(ctx) }

func newStage(t *testing.T, script string) *stage {
	s := &stage{T: t, dir: t.TempDir(), onFrom: send, onTo: send}
	s.from, s.to = hookedSite(t, &s.onFrom), hookedSite(t, &s.onTo)
	t.Cleanup(func() { s.shell("chmod -R u+rwx .") })
	s.shell(script)
	return s
}

func hookedSite(t *testing.T, hook *intercept.Interceptor) *Site {
	ops, err := local.New()
	rig.Must(t, err)
	onFile := func(ctx context.Context, c *intercept.Call) error { return (*hook)(ctx, c) }
	hooked := intercept.NewOps(ops, func(ctx context.Context, c *intercept.Call) error {
		err := (*hook)(ctx, c)
		if err == nil && c.Opened.File != nil {
			c.Opened.File = intercept.NewFile(c.Opened.File, cmp.Or(c.Object, c.Entry.Handle), onFile)
		}
		return err
	})
	return &Site{Root: engine.Root{Ops: hooked, Handle: ops.Root().Handle, Absolute: true}}
}

func (s *stage) shell(script string) string {
	s.Helper()
	return rig.Shell(s, s.dir, script)
}

func (s *stage) at(site *Site, path string) Location { return Location{site, s.dir + "/" + path, path} }

func (s *stage) complain(action, name string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.said = append(s.said, fmt.Sprintf("cannot %s %s: %v", action, name, err))
}

// run returns all that a command has complained of.
func (s *stage) run(c *Copier, command func() error) string {
	s.said, c.Complain = nil, s.complain
	if err := command(); err != nil {
		s.said = append(s.said, err.Error())
	}
	return strings.Join(s.said, "\n")
}

func (s *stage) sync(c *Copier, from, to string, options SyncOptions) string {
	return s.run(c, func() error { return c.Sync(s.Context(), s.at(s.from, from), s.at(s.to, to), options) })
}

func (s *stage) move(c *Copier, from, to string) string {
	return s.run(c, func() error { return c.Move(s.Context(), []Location{s.at(s.from, from)}, s.at(s.to, to), false) })
}

func (s *stage) wantNames(dir, want string) {
	s.Helper()
	rig.Want(s, "what is in "+dir, s.shell("cd "+dir+"; find . -mindepth 1 -printf '%P\\n' | sort | xargs"), want+"\n")
}

func (s *stage) wantComplaint(said, want string) {
	s.Helper()
	if want == "" {
		rig.Want(s, "the complaints", said, "")
	}
	rig.WantText(s, said, want)
}

// before runs a script once, before the first call of a kind.
func (s *stage) before(op intercept.Op, script string) intercept.Interceptor {
	once := sync.OnceFunc(func() { s.shell(script) })
	return func(ctx context.Context, c *intercept.Call) error {
		if c.Op == op {
			once()
		}
		return c.Send(ctx)
	}
}

func failing(op intercept.Op, pathEnd string, err error) intercept.Interceptor {
	return func(ctx context.Context, c *intercept.Call) error {
		if c.Op == op && (strings.HasSuffix(string(c.Object), pathEnd) || c.Name.Name == pathEnd) {
			return err
		}
		return c.Send(ctx)
	}
}

// callCount counts a site's calls as if it were a server, whose listings have the attributes.
type callCount struct {
	mu    sync.Mutex
	calls map[intercept.Op]int
}

func (n *callCount) hook(ctx context.Context, c *intercept.Call) error {
	n.mu.Lock()
	n.calls[c.Op]++
	n.mu.Unlock()
	err := c.Send(ctx)
	if c.Op == intercept.ReadDir {
		for i, entry := range c.Listed {
			c.Listed[i].Entry, _, _ = c.Next.Lookup(ctx, nil, nfs.Name{Dir: c.Object, Name: entry.Name})
		}
	}
	return err
}

func TestASecondSyncCostsOnlyItsListings(t *testing.T) {
	calls := func(directories int) (from, to map[intercept.Op]int) {
		s := newStage(t, fmt.Sprintf(`mkdir from; for d in $(seq %d); do mkdir from/$d; (cd from/$d; seq 5 | split -l 1; ln xaa linked; ln xab ../../outside$d
			ln -s xaa link; touch -h -d @1000.5 link; mkfifo pipe; chmod 555 .); done`, directories))
		s.wantComplaint(s.sync(&Copier{}, "from/", "to", SyncOptions{}), "")
		onFrom, onTo := &callCount{calls: map[intercept.Op]int{}}, &callCount{calls: map[intercept.Op]int{}}
		s.onFrom, s.onTo = onFrom.hook, onTo.hook
		s.wantComplaint(s.sync(&Copier{}, "from/", "to", SyncOptions{Delete: true}), "")
		return onFrom.calls, onTo.calls
	}
	fewFrom, fewTo := calls(1)
	manyFrom, manyTo := calls(8)
	for _, pair := range [][2]map[intercept.Op]int{{fewFrom, manyFrom}, {fewTo, manyTo}} {
		few, many := pair[0], pair[1]
		rig.Want(t, "the listings", many[intercept.ReadDir], 9)
		few[intercept.ReadDir] += 7
		if !maps.Equal(few, many) || slices.ContainsFunc(slices.Collect(maps.Keys(many)), intercept.Op.Changes) {
			t.Errorf("seven more directories took the calls %v in place of %v", many, few)
		}
	}
}
