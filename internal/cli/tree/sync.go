package tree

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// sync lists each directory of the destination before it walks that of the source. What the two listings show to be alike costs no further call.

// maxListed bounds the memory that the listing of one directory takes, to about 2 GiB.
const maxListed = 4 * engine.MaxEntries

var errLongListing = fmt.Errorf("it has over %d entries: %w", maxListed, syscall.EOVERFLOW)

// SyncOptions is what sync has beyond a Copier's options.
type SyncOptions struct {
	// Checksum compares files by their content in place of their time. Delete removes what the source lacks.
	Checksum, Delete bool
}

// mirror is the state of one sync.
type mirror struct {
	SyncOptions
	// user and groups are this process's.
	user   int
	groups []int
	// refusedUsers and refusedGroups have the ids that a file could not be given, so that it is not tried for every file on every run.
	refusedUsers, refusedGroups sync.Map
	deletion
}

func (m *mirror) deletes() bool { return m != nil && m.Delete }

// Sync makes a destination like its source, as rsync -aH does. It returns what keeps it from starting, or from deleting.
func (c *Copier) Sync(ctx context.Context, from, to Location, options SyncOptions) error {
	groups, _ := os.Getgroups() // Without them, fewer groups are compared.
	c.Recursive, c.Preserve, c.mirror = true, true, &mirror{SyncOptions: options, user: os.Geteuid(), groups: append(groups, os.Getegid())}
	source, _, err := from.find(ctx, c.lastLink())
	if err != nil {
		return fmt.Errorf("cannot copy %q: %w", from.Name, err)
	}
	isDir := source.Attr.Type == nfs.Directory
	c.NoTargetDirectory = isDir && from.standsForItsEntries()
	into, err := c.destination(ctx, to)
	switch {
	case err != nil:
	case into.Attr.Type == nfs.Directory && isBarred(&into.Attr):
		err = errBarred
	case isDir && into.Exists() && into.Attr.Type != nfs.Directory:
		err = syscall.ENOTDIR
	case !into.Exists() && !c.NoTargetDirectory && (isDir || into.Slashed):
		if err = c.makeDestination(ctx, to, into); err == nil && c.DryRun {
			c.newJob(from, to.child(from.base())).visit(ctx, source, to.targetOf(ctx, &engine.Place{}))
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("cannot copy to %q: %w", to.Name, err)
	}
	if err := c.Copy(ctx, []Location{from}, to, false); err != nil || ctx.Err() != nil {
		return err
	}
	return c.mirror.deleteExtraneous(ctx)
}

// makeDestination makes the directory that the source itself goes into.
func (c *Copier) makeDestination(ctx context.Context, to Location, place *engine.Place) error {
	err := to.checkNotDangling(ctx, place)
	if err == nil && !c.DryRun {
		if _, _, err = to.Ops.Make(ctx, nil, place.Name, nfs.NewObject{Type: nfs.Directory, Mode: permissions, Umask: c.Umask}); errors.Is(err, syscall.EEXIST) {
			return nil
		} else if err == nil {
			err = to.syncDir(place.Name.Dir)
		}
	}
	if err == nil {
		c.record(Made, func() []string { return []string{to.Name} })
	}
	return err
}

// admitDirectory refuses a barred mount point where its emptiness would mislead. Elsewhere it is copied without its bar.
func (m *mirror) admitDirectory(n *engine.Node) error {
	if isBarred(&n.Attr) {
		if m.Delete || n.Parent == nil {
			return errBarred
		}
		n.Attr.Mode = nfs.Mode(mounts.Unbarred(uint16(n.Attr.Mode)))
	}
	if m.Delete && (n.Parent == nil || n.Attr.FSID != n.Parent.Attr.FSID) {
		m.noteSourceTop(n.Entry)
	}
	return nil
}

// survey gives an existing directory of the destination its listing. If it cannot be listed, its names are looked up one by one.
func (j job) survey(ctx context.Context, n *engine.Node, parent, dir *directory) error {
	if err := dir.Confirm(ctx, j.to.Ops); err != nil {
		return err
	}
	if isBarred(&dir.Attr) {
		return fmt.Errorf("the destination: %w", errBarred)
	}
	if j.mirror.Delete && n.Parent != nil {
		dir.isForeign = parent.isForeign || j.to.isOtherFilesystem(&parent.Attr, dir.Entry)
		j.noteIfSource(ctx, j.copyPath(n), dir.Entry)
	}
	j.allowUnlocking(ctx, dir)
	if dir.Attr.Mode&(syscall.S_IRUSR|syscall.S_IXUSR) != syscall.S_IRUSR|syscall.S_IXUSR {
		dir.beginChange()
	}
	var err error
	if dir.listing, err = j.to.list(ctx, dir, !j.DryRun); err != nil && j.mirror.Delete {
		j.complain("list", j.copyPath(n), err)
	}
	return nil
}

// isSameTime allows for a filesystem that keeps only whole seconds, or another power of ten.
func isSameTime(a, b nfs.Time) bool {
	coarse, fine := min(a.Nanoseconds, b.Nanoseconds), max(a.Nanoseconds, b.Nanoseconds)
	return a.Seconds == b.Seconds && slices.ContainsFunc([]uint32{1, 100, 1e3, 1e6, 1e9}, func(unit uint32) bool { return fine-fine%unit == coarse })
}

// isCurrent reports whether a copy has all of its source's attributes that it can be given.
func (m *mirror) isCurrent(source *nfs.Attr, copied summary) bool {
	mode := source.Mode
	if copied.uid != source.UID || copied.gid != source.GID {
		_, userRefused := m.refusedUsers.Load(source.UID)
		_, groupRefused := m.refusedGroups.Load(source.GID)
		mayGiveUser, mayGiveGroup := m.user == 0 && !userRefused, (m.user == 0 || slices.Contains(m.groups, int(source.GID))) && !groupRefused
		if copied.uid != source.UID && mayGiveUser || copied.gid != source.GID && mayGiveGroup {
			return false
		}
		if source.Type != nfs.Directory { // As in preserve.
			mode &= permissions
		}
	}
	return copied.kind == source.Type && copied.size == sizeOrDevice(source) && isSameTime(copied.mtime, source.Mtime) && (copied.mode == mode || source.Type == nfs.Symlink)
}

// noteOwnership takes what a copy has got of its source's owners.
func (m *mirror) noteOwnership(source *nfs.Attr, got ownership) {
	if m != nil && !got.user {
		m.refusedUsers.Store(source.UID, nil)
	}
	if m != nil && !got.group {
		m.refusedGroups.Store(source.GID, nil)
	}
}

// needsNoLook reports whether the listings alone show that a name is up to date.
//
// Where a link leads is not in a listing. Its time vouches for that only if it was copied, and is finer than those that archives and builds give to all their files.
func (m *mirror) needsNoLook(source *nfs.Attr, copied *listed) bool {
	if copied == nil || m.Checksum && (source.Type == nfs.Regular || source.Type == nfs.Symlink) {
		return false
	}
	return m.isCurrent(source, copied.summary) && (source.Type != nfs.Symlink || copied.wasDated && copied.mtime.Nanoseconds != 0)
}

// refresh brings a copy that has the right content up to date, and reports whether the target is one.
func (j job) refresh(ctx context.Context, n *engine.Node, t target) (done bool, err error) {
	if same, err := j.hasSameContent(ctx, n, t.old); !same {
		return false, err
	}
	old := summarize(&t.old.Attr)
	if j.mirror.isCurrent(&n.Attr, old) {
		return true, nil
	}
	if t.old.Attr.Links > n.Attr.Links { // Its other names, in a snapshot perhaps, must not change with it.
		return false, nil
	}
	if !j.DryRun {
		var kept extras
		if kept, err = j.sourceExtras(ctx, n, nil); err == nil {
			err = j.preserve(ctx, n, t.old, kept, true)
		}
	}
	if err == nil {
		j.did(Updated, n)
	}
	return true, err
}

func (j job) hasSameContent(ctx context.Context, n *engine.Node, old nfs.Entry) (bool, error) {
	switch {
	case old.Attr.Type != n.Attr.Type || sizeOrDevice(&old.Attr) != sizeOrDevice(&n.Attr):
		return false, nil
	case n.Attr.Type == nfs.Symlink:
		want, err := j.from.Ops.ReadLink(ctx, nil, n.Handle)
		has, unreadable := j.to.Ops.ReadLink(ctx, nil, old.Handle)
		return err == nil && unreadable == nil && has == want, err
	case n.Attr.Type != nfs.Regular:
		return true, nil
	case !j.mirror.Checksum:
		return isSameTime(old.Attr.Mtime, n.Attr.Mtime), nil
	}
	release, err := j.reserveMemory(ctx, n)
	if err != nil {
		return false, err
	}
	defer release()
	source, err := engine.Open(ctx, j.from.Ops, n.Entry)
	if err != nil {
		return false, err
	}
	defer source.Close(ctx)
	return j.to.agrees(ctx, old, source, 0, source.Size), nil
}

// agrees reports whether a file can be read, and has the same bytes as a source in a range.
func (s *Site) agrees(ctx context.Context, file nfs.Entry, source engine.Source, from, to int64) bool {
	opened, err := engine.Open(ctx, s.Ops, file)
	if err != nil {
		return false
	}
	defer opened.Close(ctx)
	return engine.Compare(ctx, source, opened, from, to) == nil
}

// planToClear deals with a directory that has the name of a file. An empty one gives way, and any other waits for --delete.
func (j job) planToClear(ctx context.Context, n *engine.Node, t *target) (postponed bool, _ error) {
	if j.excludes(n, "", true) || isBarred(&t.old.Attr) {
		return false, nil // examine refuses it.
	}
	switch empty, err := j.to.isEmpty(ctx, t.old.Handle); {
	case err != nil:
		return false, fmt.Errorf("the destination is a directory: %w", err)
	case !empty && j.mirror.Delete && t.in.listing != nil && !t.in.isForeign:
		t.in.listing.block(n)
		return true, nil
	case !empty:
		return false, fmt.Errorf("the destination exists, and only --delete on the directory above it removes it: %w", syscall.ENOTEMPTY)
	}
	name := t.Name
	t.clear = func(ctx context.Context) (err error) {
		if !j.DryRun {
			_, err = j.to.Ops.Remove(ctx, nil, name, true)
		}
		return err
	}
	return false, nil
}

// isSilly is true of the name that an NFS client gives to a file which is removed while it is open.
func isSilly(item *engine.Item) bool {
	return strings.HasPrefix(item.Name, ".nfs") && item.Attr.Type != nfs.Directory
}
