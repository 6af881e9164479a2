package tree

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

var (
	errOmitted = errors.New("it is a directory: add -r or -a")
	errTwice   = errors.New("an earlier operand has the same name, and would be overwritten")
	// Such a link often leads to a disk that is not mounted.
	errDangling = errors.New("the destination is a symbolic link that leads nowhere: remove it, or name its target")
)

// operands copies several sources at once, with the result that copying them in turn would have.
type operands struct {
	*Copier
	to   Location
	into *engine.Place
	// taken has the kind of the source that each name in the destination has gone to.
	taken map[string]nfs.FileType
	// changed has the directories that have got a name.
	changed map[nfs.Handle]*directory
	// moved has the copies that mv makes where it cannot rename.
	moved []job

	// read and replaced have the inode numbers of the sources and the targets of the copies in progress.
	inProgress     sync.WaitGroup
	read, replaced map[uint64]bool
}

// Copy copies the sources into a directory, or one source to a name. It returns what keeps it from starting.
func (c *Copier) Copy(ctx context.Context, sources []Location, to Location, several bool) error {
	_, err := c.copyOperands(ctx, sources, to, several)
	return err
}

func (c *Copier) copyOperands(ctx context.Context, sources []Location, to Location, several bool) (*operands, error) {
	into, err := c.destination(ctx, to)
	if c.takesNames() && (errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.ELOOP)) {
		into, err = to.Resolve(ctx, to.Path, engine.KeepLink) // A link that cannot be followed can still be replaced.
	}
	if err == nil && several && into.Attr.Type != nfs.Directory {
		err = syscall.ENOTDIR
	}
	if err != nil {
		return nil, fmt.Errorf("cannot %s to %q: %w", c.action(), to.Name, err)
	}
	o := &operands{
		Copier: c, to: to, into: into, taken: map[string]nfs.FileType{}, changed: map[nfs.Handle]*directory{},
		read: map[uint64]bool{}, replaced: map[uint64]bool{},
	}
	if c.Update && !c.DryRun && into.Attr.Type == nfs.Directory {
		to.removeLeftovers(ctx, o.directoryAt(ctx, into.Handle))
	} else if c.Update && !c.DryRun {
		to.removeLeftovers(ctx, o.directoryAt(ctx, into.Name.Dir))
	}
	for _, from := range sources {
		if err := o.begin(ctx, from); err != nil {
			c.Complain(c.action(), from.Name, err)
		}
	}
	o.inProgress.Wait()
	for handle := range o.changed {
		if handle != "" && !c.DryRun {
			err = errors.Join(err, to.syncDir(handle))
		}
	}
	return o, err
}

func (c *Copier) action() string {
	if c.moving {
		return "move"
	}
	return "copy"
}

func (o *operands) finishEarlier() {
	o.inProgress.Wait()
	clear(o.read)
	clear(o.replaced)
}

// begin copies a directory at once, since the next operand may merge with it, and anything else beside the later operands.
func (o *operands) begin(ctx context.Context, from Location) error {
	if err := ctx.Err(); err != nil { // A call on local files would not notice.
		return err
	}
	if !o.Recursive && from.IsStream() {
		return o.stream(ctx, from)
	}
	j := o.newJob(from, o.to)
	n, source, err := from.find(ctx, o.lastLink())
	if err != nil {
		return err
	}
	isDir := n.Attr.Type == nfs.Directory
	if j.excludes(n, "", isDir) {
		return nil
	}
	place, err := o.aim(ctx, &j, n.Attr.Type)
	if err != nil {
		return err
	}
	if n.Attr.Type == nfs.Regular && o.writesInPlace(j, place) {
		return o.stream(ctx, from)
	}
	if place == o.into {
		if err := o.to.checkNotDangling(ctx, place); err != nil {
			return err
		}
	}
	_, twice := o.taken[from.base()]
	if len(o.read) > 0 && (twice || o.replaced[n.Attr.FileID] || place.Exists() && (isDir || o.read[place.Attr.FileID])) {
		o.finishEarlier()
		return o.begin(ctx, from)
	}
	if err := o.admit(ctx, &j, source, place); err != nil {
		return err
	}
	if o.moving {
		if done, err := o.tryRename(ctx, j, n, place); done {
			return err
		}
	}
	o.start(ctx, j, n, place)
	return nil
}

// writesInPlace reports whether a file's data goes into a pipe or a device. For sync, that must be the destination itself.
func (o *operands) writesInPlace(j job, place *engine.Place) bool {
	isNamed := j.to == o.to
	if o.moving || o.mirror != nil && !isNamed {
		return false
	}
	return place.Exists() && isSpecial(place.Attr.Type) || isNamed && o.to.IsStream()
}

// admit refuses a source that cannot go to its place.
func (o *operands) admit(ctx context.Context, j *job, source, place *engine.Place) error {
	if err := o.take(j.from.base(), source.Attr.Type); err != nil {
		return err
	}
	switch isDir := source.Attr.Type == nfs.Directory; {
	case isDir && !o.Recursive:
		return errOmitted
	case isDir:
		return j.checkNesting(ctx, source, place)
	case place.Slashed && !place.Exists():
		return syscall.ENOTDIR
	}
	return nil
}

func (o *operands) start(ctx context.Context, j job, n *engine.Node, place *engine.Place) {
	t := o.targetAt(ctx, place)
	if n.Attr.Type == nfs.Directory {
		j.visit(ctx, n, t)
		return
	}
	o.read[n.Attr.FileID] = true
	if place.Exists() {
		o.replaced[place.Attr.FileID] = true
	}
	o.pool.Go(&o.inProgress, n.Attr.Type, func() { j.visit(ctx, n, t) })
}

// aim completes a job's destination, and returns where a source of that kind goes.
// Only what cp writes, and what sync puts in a directory, goes through a link. Anything else takes the link's own place.
func (o *operands) aim(ctx context.Context, j *job, kind nfs.FileType) (*engine.Place, error) {
	switch name := j.from.base(); {
	case o.into.Attr.Type == nfs.Directory && nfs.ValidName(name) && !o.NoTargetDirectory:
		j.to = j.to.child(name)
	case kind == nfs.Regular && !o.takesNames(), kind == nfs.Directory && !o.moving && (o.mirror != nil || !o.NoTargetDirectory):
		return o.into, nil
	}
	return j.to.Resolve(ctx, j.to.Path, engine.KeepLink)
}

// take gives a name in the destination to a source. Only directories can share one, but -n just passes over the later source.
func (o *operands) take(name string, kind nfs.FileType) error {
	if earlier, twice := o.taken[name]; twice && !o.NoClobber && nfs.ValidName(name) && (earlier != nfs.Directory || kind != nfs.Directory) {
		return errTwice
	}
	o.taken[name] = kind
	return nil
}

// stream copies an operand that is a pipe or a device, or that goes to one.
func (o *operands) stream(ctx context.Context, from Location) error {
	o.finishEarlier()
	if err := o.take(from.base(), nfs.Regular); err != nil {
		return err
	}
	return o.CopyStream(ctx, from, o.to)
}

// checkNotDangling takes the place that a destination leads to.
func (l Location) checkNotDangling(ctx context.Context, place *engine.Place) error {
	if place.Exists() {
		return nil
	}
	if link, err := l.Find(ctx, strings.TrimRight(l.Path, "/"), engine.KeepLink); err == nil && link.Attr.Type == nfs.Symlink {
		return errDangling
	}
	return nil
}

func (o *operands) directoryAt(ctx context.Context, handle nfs.Handle) *directory {
	if o.changed[handle] == nil {
		o.changed[handle] = o.to.directory(ctx, nfs.Entry{Handle: handle})
	}
	return o.changed[handle]
}

func (o *operands) targetAt(ctx context.Context, place *engine.Place) target {
	return target{Name: place.Name, in: o.directoryAt(ctx, place.Name.Dir), old: place.Entry, known: true}
}
