package tree

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/semaphore"

	"rdmafs/internal/cli/exclude"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// The data of the files in progress is bounded by copyMemory. A large one holds largeFileMemory: what it reads ahead, and what awaits a commit.
const (
	copyMemory      = 128 << 20
	largeFileMemory = 64 << 20
)

// Copier is cp, sync and mv: one walk of the source, with different rules for what is in the destination already.
type Copier struct {
	// These are cp's -r, -a, -p, -u, -n, -L and -T.
	Recursive, Archive, Preserve, Update, NoClobber, FollowLinks, NoTargetDirectory bool

	Exclude  exclude.List
	Umask    nfs.Mode
	Complain Complain
	// Receipts, if not nil, notes which version of each file has been copied.
	Receipts *Receipts
	Journal

	// mirror is not nil for sync, and moving is true for mv.
	mirror *mirror
	moving bool

	start  sync.Once
	pool   *engine.Pool
	memory *semaphore.Weighted
	links  hardLinks
}

func (c *Copier) keepsAttributes() bool { return c.Archive || c.Preserve }

// takesNames is true where a copy takes the place of an old file, as a rename would. cp acts as if it wrote into that file.
func (c *Copier) takesNames() bool { return c.mirror != nil || c.moving }

// job is the copying of one operand.
type job struct {
	*Copier
	// to is where from itself goes.
	from, to Location
	// aboveSource has the directories above from, if to is one of them.
	aboveSource []nfs.Entry
	// shallow leaves out what a directory holds.
	shallow bool
	// top is the directory at to, once that is known.
	top nfs.Entry
	// failed says that something has been complained of.
	failed *atomic.Bool
}

func (c *Copier) newJob(from, to Location) job {
	return job{Copier: c, from: from, to: to, failed: new(atomic.Bool)}
}

func (j job) complain(action, name string, err error) {
	j.failed.Store(true)
	j.Complain(action, name, err)
}

// target is where an entry goes. known says that old is what the name stands for, if anything.
type target struct {
	nfs.Name
	in    *directory
	old   nfs.Entry
	known bool
	// listed, if not nil, is what sync's listing of the directory said of the name.
	listed *listed
	// clear, if not nil, removes a directory that has the name. It is called when the copy is whole.
	clear func(context.Context) error
}

func (t target) exists() bool { return t.old.Handle != "" }

// targetOf returns a place as the target of a single copy.
func (s *Site) targetOf(ctx context.Context, place *engine.Place) target {
	return target{Name: place.Name, in: s.directory(ctx, nfs.Entry{Handle: place.Name.Dir}), old: place.Entry, known: true}
}

// CopyFile copies the file that was found at a location to a name, and not into it if that is a directory.
func (c *Copier) CopyFile(ctx context.Context, from Location, file nfs.Entry, to Location) error {
	place, err := c.destination(ctx, to)
	if err == nil {
		err = place.CheckWritable()
	}
	if err == nil {
		err = c.newJob(from, to).copy(ctx, &engine.Node{Item: engine.Item{Name: from.Name, Entry: file}}, to.targetOf(ctx, place))
	}
	if err != nil || c.DryRun {
		return err
	}
	return to.syncDir(place.Name.Dir)
}

// CopyEmpty copies a directory to a name, without what it holds.
func (c *Copier) CopyEmpty(ctx context.Context, from, to Location) error {
	n, _, err := from.find(ctx, engine.KeepLink)
	if err != nil {
		return err
	}
	place, err := c.destination(ctx, to)
	if err != nil {
		return err
	}
	j := c.newJob(from, to)
	j.shallow = true
	return j.copy(ctx, n, to.targetOf(ctx, place))
}

// Publish renames a file as if its data were written to the other path: a link there is followed, and a file there passes on its attributes.
func (c *Copier) Publish(ctx context.Context, file *engine.Place, to Location) error {
	place, err := c.destination(ctx, to)
	if err == nil {
		err = place.CheckWritable()
	}
	if err != nil {
		return err
	}
	r, err := c.newJob(Location{}, to).plainRecipe(ctx, target{old: place.Entry}, 0)
	if err == nil {
		err = r.finish(file.Entry)
	}
	if err != nil {
		return err
	}
	return engine.Rename(ctx, to.Ops, file, place)
}

func (c *Copier) destination(ctx context.Context, to Location) (*engine.Place, error) {
	c.start.Do(func() { c.pool, c.memory = engine.NewPool(), semaphore.NewWeighted(copyMemory) })
	if to.ReadOnly {
		return nil, syscall.EROFS
	}
	return to.Resolve(ctx, to.Path, engine.FollowLink)
}

func (j job) visit(ctx context.Context, n *engine.Node, t target) {
	if err := j.copy(ctx, n, t); err != nil {
		j.complain(j.action(), n.Path(), err)
	}
}

func (j job) copy(ctx context.Context, n *engine.Node, t target) error {
	err := j.follow(ctx, n)
	// What cannot be asked about is most often a dead mount point, which a pattern for directories must be able to leave out.
	if j.excludes(n, "", n.Attr.Type == nfs.Directory || n.Refusal != 0) {
		return nil
	}
	if err == nil {
		err = n.Describe(ctx, j.from.Ops)
	}
	if err != nil {
		return err
	}
	if n.Attr.Type == nfs.Directory {
		return j.copyDirectory(ctx, n, t)
	}
	if j.mirror != nil && t.old.Attr.Type == nfs.Directory && t.clear == nil {
		if postponed, err := j.planToClear(ctx, n, &t); postponed || err != nil {
			return err
		}
	}
	if j.mayHaveOtherNames(n) {
		return j.copyLinked(ctx, n, t)
	}
	_, err = j.copyLeaf(ctx, n, t)
	return err
}

// follow makes a node stand for what its link leads to, under -L.
func (j job) follow(ctx context.Context, n *engine.Node) error {
	if !j.FollowLinks || n.Attr.Type != nfs.Symlink {
		return nil
	}
	place, err := j.from.Find(ctx, j.from.Path+belowOperand(n), engine.FollowLink)
	if err != nil {
		return fmt.Errorf("following the link: %w", err)
	}
	n.Entry = place.Entry
	if j.mirror.deletes() {
		j.noteLinkedSource(ctx, place)
	}
	return nil
}

// lastLink says whether an operand that is a link stands for what it leads to.
func (c *Copier) lastLink() engine.LastLink { return engine.LastLink(!c.Recursive || c.FollowLinks) }

// standsForItsEntries is true of a directory that is written with a slash or a dot at its end.
func (l Location) standsForItsEntries() bool {
	return strings.HasSuffix(l.Name, "/") || !nfs.ValidName(l.base())
}

// excludes reports whether the patterns match a node's path with more added. As for rsync, that begins with the operand's own name
// unless the operand stands for its entries.
func (j job) excludes(n *engine.Node, more string, isDirectory bool) bool {
	if j.Exclude.IsEmpty() {
		return false
	}
	path := belowOperand(n) + more
	if !j.from.standsForItsEntries() {
		path = "/" + j.from.base() + path
	}
	return path != "" && j.Exclude.Excludes(path, isDirectory)
}

// examine finds what the target's name stands for, and whether the source may take its place.
func (j job) examine(ctx context.Context, n *engine.Node, t *target) (err error) {
	if !t.known {
		if t.old, _, err = j.to.Ops.Lookup(ctx, nil, t.Name); errors.Is(err, syscall.ENOENT) {
			t.old = nfs.Entry{}
		} else if err != nil {
			return err
		}
	}
	t.Was = t.old.Handle
	switch isDir := n.Attr.Type == nfs.Directory; {
	case !t.exists(), j.NoClobber && !isDir:
	case j.isOntoItself(ctx, n, t.old):
		return errSameFile
	case isDir && t.old.Attr.Type != nfs.Directory && (j.mirror == nil || n.Parent == nil && j.from.standsForItsEntries()):
		return fmt.Errorf("the destination exists: %w", syscall.ENOTDIR)
	case !isDir && t.old.Attr.Type == nfs.Directory && t.clear == nil:
		return fmt.Errorf("the destination exists: %w", syscall.EISDIR)
	}
	return nil
}

// copyPath returns the path of a node's copy, as the user would write it.
func (j job) copyPath(n *engine.Node) string {
	if n.Parent == nil {
		return j.to.stem()
	}
	return strings.TrimSuffix(j.to.stem(), "/") + belowOperand(n)
}

// child returns the location of a name in a directory.
func (l Location) child(name string) Location {
	l.Path, l.Name = l.Path+"/"+name, strings.TrimSuffix(l.stem(), "/")+"/"+name
	return l
}

// did reports what has been done to make a node's copy.
func (j job) did(verb Verb, n *engine.Node) {
	j.record(verb, func() []string {
		if verb == Made || verb == Updated {
			return []string{j.copyPath(n)}
		}
		return []string{n.Path(), j.copyPath(n)}
	})
}
