package tree

import (
	"context"
	"errors"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/attach"
	"rdmafs/internal/nfs/intercept"
	"rdmafs/internal/sys/process"
)

// A copy is made under a name of its own and renamed when it is whole and durable. That name says which process made it,
// so that a later copy can remove what a killed one has left, and leave alone what a running one is writing.

const (
	// abandonedAfter is how long a part of another machine's must have lain still. One that can be resumed is kept for longer.
	abandonedAfter = 24 * time.Hour
	resumableFor   = 7 * 24 * time.Hour
)

// errTaken says that -n has found the name taken when the copy was whole.
var errTaken = errors.New("the name has been taken meanwhile")

// machine tells apart the spaces of process ids.
var machine = sync.OnceValue(func() uint64 {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	hash := fnv.New64()
	_, _ = hash.Write(append(boot, namespace...))
	return hash.Sum64()
})

// part is a copy in the making.
type part struct {
	nfs.Name
	// parsed is what the name says.
	parsed partName
	// isKept says that a later copy can carry on with it.
	isKept bool
}

// tidying returns a context for clearing up after one that may have ended.
func tidying(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), attach.FarewellTimeout)
}

// replace has build make an object under a part's name, and gives it the target's. It returns the object's inode number.
func (j job) replace(ctx context.Context, t target, build func(*part) (nfs.Entry, error)) (fileID uint64, err error) {
	p := &part{parsed: partName{machine: machine(), pid: os.Getpid(), random: rand.Uint64()}}
	p.Name = nfs.Name{Dir: t.Dir, Name: p.parsed.String()}
	if err = ctx.Err(); err != nil {
		return 0, err
	}
	made, err := build(p)
	p.Was = made.Handle
	if err == nil && t.clear != nil {
		err, t.Was = t.clear(ctx), ""
	}
	if err == nil && j.NoClobber {
		err = j.to.renameUnlessTaken(ctx, p.Name, t.Name)
	} else if err == nil {
		_, _, err = j.to.Ops.Rename(ctx, nil, p.Name, t.Name)
	}
	if err != nil && !p.isKept {
		ctx, cancel := tidying(ctx)
		defer cancel()
		_, _ = j.to.Ops.Remove(ctx, nil, p.Name, false) // Otherwise the next copy does it.
	}
	return made.Attr.FileID, err
}

// renameUnlessTaken makes a link, which unlike a rename replaces nothing. Where it cannot, it looks before it renames.
func (s *Site) renameUnlessTaken(ctx context.Context, part, name nfs.Name) error {
	_, err := s.Ops.Link(ctx, nil, part.Was, name)
	if err == nil {
		_, err = s.Ops.Remove(ctx, nil, part, false)
		return err
	}
	if _, _, err = s.Ops.Lookup(ctx, nil, name); err == nil {
		return errTaken
	} else if errors.Is(err, syscall.ENOENT) {
		_, _, err = s.Ops.Rename(ctx, nil, part, name)
	}
	return err
}

func partOf(item *engine.Item) (name partName, ok bool) {
	if item.Refusal != 0 || item.Attr.Type == nfs.Directory {
		return name, false
	}
	return parsePartName(item.Name)
}

func isPart(item *engine.Item) bool {
	_, ok := partOf(item)
	return ok
}

// hasNoOwner reports whether the copy that made a part has ended. Of one on another machine, only a long stillness tells that.
func (p partName) hasNoOwner(stillFor, limit time.Duration) bool {
	switch {
	case p.pid == noOwner:
		return true
	case p.machine == machine():
		return !process.Running(p.pid)
	}
	return stillFor > limit
}

func stillFor(item *engine.Item) time.Duration { return time.Since(item.Attr.Ctime.Time()) }

func isLivePart(item *engine.Item) bool {
	name, ok := partOf(item)
	return ok && !name.hasNoOwner(stillFor(item), abandonedAfter)
}

// tidy removes an entry if it is a part that is of no more use, and notes one that may be. It fails quietly: they do no harm but to take space.
func (s *Site) tidy(ctx context.Context, dir *directory, item *engine.Item) {
	name, ok := partOf(item)
	switch {
	case !ok:
	case name.version != 0 && stillFor(item) < resumableFor:
		dir.parts.found = append(dir.parts.found, name)
	case !isLivePart(item):
		dir.beginChange()
		_, _ = s.Ops.Remove(ctx, nil, nfs.Name{Dir: dir.Handle, Name: item.Name, Was: item.Handle}, false)
	}
}

// namesOnly spares a listing the lookups of all but parts, where it gives no attributes.
func namesOnly(ctx context.Context, c *intercept.Call) error {
	if c.Op == intercept.Lookup && !strings.HasPrefix(c.Name.Name, partPrefix) {
		return nfs.ErrNoEnt
	}
	return c.Send(ctx)
}

// resumables is the parts in a directory that a copy might carry on with, as far as that has been listed.
type resumables struct {
	mu       sync.Mutex
	found    []partName
	allFound bool
	lister   *engine.Lister
	pages    int64
}

// removeLeftovers tidies a whole directory.
func (s *Site) removeLeftovers(ctx context.Context, dir *directory) {
	s.findParts(ctx, dir, engine.ToEnd)
}

// findParts tidies a directory, as far as so many pages of its listing reach, and returns the parts that are left there to be resumed.
func (s *Site) findParts(ctx context.Context, dir *directory, pages int64) []partName {
	r := &dir.parts
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lister == nil {
		r.lister = &engine.Lister{Ops: intercept.NewOps(s.Ops, namesOnly), Dir: dir.Handle}
	}
	for ; !r.allFound && r.pages < pages; r.pages++ {
		items, err := r.lister.Next(ctx)
		for i := range items {
			s.tidy(ctx, dir, &items[i])
		}
		r.allFound = err != nil || r.lister.Ended
	}
	return r.found
}
