package tree

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/semaphore"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/referral"
)

// The data of the files in progress is bounded by copyMemory. A large one holds largeFileMemory: what it reads ahead, and what awaits a commit.
const (
	copyMemory      = 128 << 20
	largeFileMemory = 64 << 20
)

var (
	errOmitted    = errors.New("it is a directory: add -r or -a")
	errSameFile   = errors.New("the source and the destination are the same file")
	errIntoItself = errors.New("a directory cannot be copied into itself")
	errTwice      = errors.New("an earlier operand has the same name, and would be overwritten")
)

// Copier is cp.
type Copier struct {
	Recursive, Archive, Update bool
	Umask                      nfs.Mode
	Complain                   Complain
	// Files and Bytes count what has been copied.
	Files, Bytes atomic.Int64

	start  sync.Once
	pool   *engine.Pool
	memory *semaphore.Weighted
	links  hardLinks
}

// job is the copying of one operand.
type job struct {
	*Copier
	from, to *Site
}

// target is where an entry goes. known says that old is what the name stands for, if anything.
type target struct {
	nfs.Name
	old   nfs.Entry
	known bool
}

func (t target) exists() bool { return t.old.Handle != "" }

// Copy copies the sources into a directory, or one source to a name. It returns what keeps it from starting.
func (c *Copier) Copy(ctx context.Context, sources []Location, to Location, several bool) error {
	into, err := c.destination(ctx, to)
	isDir := err == nil && into.Attr.Type == nfs.Directory
	if err == nil && several && !isDir {
		err = syscall.ENOTDIR
	}
	if err != nil {
		return fmt.Errorf("cannot copy to %q: %w", to.Name, err)
	}
	dir := into.Name.Dir
	if isDir {
		dir = into.Handle
	}
	if c.Update {
		job{Copier: c, to: to.Site}.removeLeftovers(ctx, dir)
	}
	var group sync.WaitGroup
	taken := map[string]nfs.FileType{}
	for _, from := range sources {
		place, name := into, from.base()
		n, _, err := from.find(ctx, engine.LastLink(!c.Recursive))
		if err == nil && isDir && nfs.ValidName(name) {
			place, err = to.Resolve(ctx, to.Path+"/"+name, engine.KeepLink)
			if earlier, twice := taken[name]; twice && (earlier != nfs.Directory || n.Attr.Type != nfs.Directory) {
				err = errTwice
			}
			taken[name] = n.Attr.Type
		}
		if err == nil {
			err = c.begin(ctx, &group, job{c, from.Site, to.Site}, n, place)
		}
		if err != nil {
			c.Complain("copy", from.Name, err)
		}
	}
	group.Wait()
	return to.syncDir(dir)
}

// CopyFile copies a file to a name, and not into it if that is a directory.
func (c *Copier) CopyFile(ctx context.Context, from *Site, file nfs.Entry, to Location) error {
	place, err := c.destination(ctx, to)
	if err == nil {
		err = place.CheckWritable()
	}
	if err == nil {
		err = job{c, from, to.Site}.copy(ctx, &engine.Node{Item: engine.Item{Entry: file}}, target{place.Name, place.Entry, true})
	}
	if err != nil {
		return err
	}
	return to.syncDir(place.Name.Dir)
}

func (c *Copier) destination(ctx context.Context, to Location) (*engine.Place, error) {
	c.start.Do(func() { c.pool, c.memory = engine.NewPool(), semaphore.NewWeighted(copyMemory) })
	if to.ReadOnly {
		return nil, syscall.EROFS
	}
	return to.Resolve(ctx, to.Path, engine.FollowLink)
}

// begin copies a directory at once, since the next operand may merge with it, and anything else as one of the group.
func (c *Copier) begin(ctx context.Context, group *sync.WaitGroup, j job, n *engine.Node, place *engine.Place) error {
	if err := j.check(ctx, n, place); err != nil {
		return err
	}
	if t := (target{place.Name, place.Entry, true}); n.Attr.Type == nfs.Directory {
		j.visit(ctx, n, t)
	} else {
		c.pool.Go(group, n.Attr.Type, func() { j.visit(ctx, n, t) })
	}
	return nil
}

func (j job) check(ctx context.Context, n *engine.Node, place *engine.Place) error {
	if n.Attr.Type != nfs.Directory {
		if place.Slashed && !place.Exists() {
			return syscall.ENOTDIR
		}
		return nil
	}
	if !j.Recursive {
		return errOmitted
	}
	for _, above := range place.Above {
		if attr, err := j.to.Ops.GetAttr(ctx, nil, above); err == nil && j.same(&n.Attr, &attr) {
			return errIntoItself
		}
	}
	return nil
}

// same sees through two ways to one file, such as a mount and its server.
func (j job) same(source, copied *nfs.Attr) bool {
	return j.from == j.to && source.IsSameFile(copied) || source.LooksLike(copied)
}

func (j job) visit(ctx context.Context, n *engine.Node, t target) {
	if err := j.copy(ctx, n, t); err != nil {
		j.Complain("copy", n.Path(), err)
	}
}

func (j job) copy(ctx context.Context, n *engine.Node, t target) (err error) {
	if n.Refusal != 0 {
		return n.Refusal
	}
	if err := referral.Enter(ctx, j.from.Ops, &n.Entry); err != nil {
		return err
	}
	if !t.known {
		if t.old, _, err = j.to.Ops.Lookup(ctx, nil, t.Name); errors.Is(err, syscall.ENOENT) {
			t.old = nfs.Entry{}
		} else if err != nil {
			return err
		}
	}
	t.Was = t.old.Handle
	switch isDir := n.Attr.Type == nfs.Directory; {
	case t.exists() && j.same(&n.Attr, &t.old.Attr):
		return errSameFile
	case t.exists() && isDir && t.old.Attr.Type != nfs.Directory:
		return fmt.Errorf("the destination exists: %w", syscall.ENOTDIR)
	case t.exists() && !isDir && t.old.Attr.Type == nfs.Directory:
		return fmt.Errorf("the destination exists: %w", syscall.EISDIR)
	case isDir:
		return j.copyDirectory(ctx, n, t)
	case j.Archive && n.Attr.Links > 1:
		return j.copyLinked(ctx, n, t)
	}
	return j.copyLeaf(ctx, n, t)
}

func (j job) copyDirectory(ctx context.Context, n *engine.Node, t target) (err error) {
	const ownerRights nfs.Mode = 0o700
	mode, made := n.Attr.Mode&(permissions|syscall.S_ISVTX), !t.exists()
	if j.Archive { // Its group may not be the right one yet.
		mode = 0
	}
	if made {
		t.old, _, err = j.to.Ops.Make(ctx, nil, t.Name, nfs.NewObject{Type: nfs.Directory, Mode: mode | ownerRights, Umask: j.Umask &^ ownerRights})
		if errors.Is(err, syscall.EEXIST) { // Another copy is at work here.
			if t.old, _, err = j.to.Ops.Lookup(ctx, nil, t.Name); err == nil && t.old.Attr.Type != nfs.Directory {
				err = syscall.ENOTDIR
			}
			made = false
		}
		if err != nil {
			return fmt.Errorf("making the directory: %w", err)
		}
	} else {
		j.removeLeftovers(ctx, t.old.Handle)
	}
	dir := t.old
	listErr := j.pool.Each(ctx, j.from.Ops, n, func(child *engine.Node) {
		j.visit(ctx, child, target{Name: nfs.Name{Dir: dir.Handle, Name: child.Name}, known: made})
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err = j.to.syncDir(dir.Handle)
	if j.Archive {
		err = errors.Join(err, j.preserve(ctx, n, dir, j.xattrsOf(ctx, n)))
	} else if lacking := ownerRights &^ mode; made && lacking != 0 {
		_, modeErr := j.to.Ops.SetAttr(ctx, nil, dir.Handle, nfs.SetAttr{Mode: new(dir.Attr.Mode &^ lacking)})
		err = errors.Join(err, modeErr)
	}
	return errors.Join(listErr, err)
}
