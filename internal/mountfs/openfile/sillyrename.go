package openfile

import (
	"context"
	"errors"
	"syscall"

	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/mountfs/namespace"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/order"
	"rdmafs/internal/sys/userns"
	"rdmafs/internal/sys/wait"
	"rdmafs/internal/vfs"
)

// sillyName keeps a file alive on the server from the loss of its name to its last close.
type sillyName struct {
	namespace.Name
	// who made the name, and so may remove it.
	who *nfs.Identity
	// moved says that the file's own name was renamed to this one, rather than linked.
	moved bool
}

// takeFrom renames a file to the silly name. A call that a server's restart has run twice fails, but only it can have made that name.
func (silly *sillyName) takeFrom(ctx context.Context, old namespace.Name) error {
	err := old.RenameTo(ctx, silly.who, silly.Name)
	if errors.Is(err, syscall.ENOENT) {
		if _, _, missing := silly.Parent.Mount.Ops.Lookup(ctx, silly.who, silly.OnServer()); missing == nil {
			return nil
		}
	}
	return err
}

// Unlink removes a name of anything but a directory. A file that is open here stays usable.
func (fs *Files) Unlink(ctx context.Context, who *nfs.Identity, name namespace.Name) error {
	return fs.displace(ctx, who, func(ctx context.Context, open *Content) error {
		if open == nil {
			return name.Remove(ctx, who, false)
		}
		return open.moveToSillyName(ctx, who, name)
	}, name)
}

// Rename moves a name, and replaces whatever has the new one. A replaced file that is open here stays usable.
func (fs *Files) Rename(ctx context.Context, who *nfs.Identity, source, target namespace.Name) error {
	moved, err := source.Occupant(ctx, who)
	if moved != nil { // Whoever finds it under its new name expects its mode and times.
		err = moved.Await(ctx, inode.NeedAttributes)
	}
	if err != nil {
		return err
	}
	if err := Evacuate(ctx, who, target); err != nil {
		return err
	}
	return fs.displace(ctx, who, func(ctx context.Context, open *Content) error {
		if open != nil {
			if err := open.addSillyName(ctx, who, target); err != nil {
				return err
			}
		}
		err := source.RenameTo(ctx, who, target)
		if err != nil && open != nil {
			open.undoSillyName(ctx, target)
		}
		return err
	}, target, source)
}

// CreateUnnamed makes a file that lasts until its last close unless it is linked, as O_TMPFILE does.
func (fs *Files) CreateUnnamed(ctx context.Context, who *nfs.Identity, dir *inode.Inode, perm, umask nfs.Mode, flags int) (vfs.Entry, *File, error) {
	name, m := namespace.NewSillyName(dir), fs.mount
	entry, f, err := fs.Create(ctx, who, name, perm, umask, flags|syscall.O_EXCL)
	if err != nil {
		if ctx.Err() != nil { // The creation may go on, and this follows it.
			m.Workers.Go(func() { _, _ = m.Ops.Remove(m.Life, who, name.OnServer(), false) })
		}
		return vfs.Entry{}, nil, err
	}
	f.content.setSillyName(&sillyName{Name: name, who: who}) // Nothing else knows of the file yet.
	f.inode.NoteRemoval()
	entry.Links, entry.NameFresh = 0, 0
	return entry, f, nil
}

// displace runs a change that takes the first of the names from its file. If that file needs a silly name, change is given
// its content, and runs to its end: stopped halfway, it would leave a name missing or a silly one behind. Once its caller
// has left, the file's own calls wait for it, so it must not wait for anything that the file owes.
func (fs *Files) displace(ctx context.Context, who *nfs.Identity, change func(ctx context.Context, open *Content) error, names ...namespace.Name) error {
	n, err := names[0].Occupant(ctx, who)
	if err != nil {
		return err
	} else if n == nil {
		return change(ctx, nil)
	}
	leave, err := fs.enterGate(ctx, n, displaceShare)
	if err != nil {
		return err
	}
	open, err := fs.claimForSillyName(ctx, n)
	if open == nil {
		defer leave()
		if err != nil {
			return err
		}
		return change(ctx, nil)
	}
	var targets []order.Target
	for _, name := range names {
		targets = append(targets, order.Names(name.Occupied())...)
	}
	wait.Announce(ctx)
	err = fs.mount.Ops.Together(ctx, targets, func(ctx context.Context) error { return change(ctx, open) }, func() {
		open.renaming.Release(1)
		open.unreference()
		leave()
	})
	if err != nil && ctx.Err() != nil {
		for _, name := range names {
			name.NoteAbandoned(err)
		}
	}
	return err
}

// claimForSillyName returns a file's content if that is open and has no silly name. The caller then holds a reference and its renaming.
func (fs *Files) claimForSillyName(ctx context.Context, n *inode.Inode) (*Content, error) {
	c := contentOf(n)
	if c == nil {
		return nil, nil
	}
	if open, err := c.staysOpen(ctx); !open {
		return nil, err
	}
	if err := acquire(ctx, c.renaming, 1); err != nil {
		return nil, err
	}
	if fs.referenceIf(n, func(now *Content) bool { return now == c && c.silly.Load() == nil }) == nil {
		c.renaming.Release(1)
		return nil, nil
	}
	return c, nil
}

// moveToSillyName renames the file. Like the next three, it needs c.renaming.
func (c *Content) moveToSillyName(ctx context.Context, who *nfs.Identity, name namespace.Name) error {
	silly := &sillyName{namespace.NewSillyName(name.Parent), who, true}
	c.inode.NoteRemoval() // The silly name is about to blur its link count.
	if err := silly.takeFrom(ctx, name); err != nil {
		c.inode.RemovedHere.Store(false)
		return err
	}
	c.setSillyName(silly)
	return nil
}

// addSillyName leaves the file its name for a rename to replace, so that other clients never find that missing.
// Only where the server allows no link is the name moved.
func (c *Content) addSillyName(ctx context.Context, who *nfs.Identity, name namespace.Name) error {
	if isSticky(name.Parent, c.inode, who) {
		return c.moveToSillyName(ctx, who, name)
	}
	silly := &sillyName{Name: namespace.NewSillyName(name.Parent), who: who}
	c.inode.NoteRemoval()
	switch _, err := silly.LinkTo(ctx, who, c.inode); {
	case err == nil, errors.Is(err, syscall.EEXIST): // Only this call, run twice, can have made that name.
		c.setSillyName(silly)
	case !nfs.IsGone(err): // If it is gone, the name is another file's by now.
		return c.moveToSillyName(ctx, who, name)
	}
	return nil
}

// undoSillyName follows a rename onto original that has failed.
func (c *Content) undoSillyName(ctx context.Context, original namespace.Name) {
	silly := c.silly.Load()
	if silly == nil {
		return
	}
	// If the name is not as it was left, the rename may have run before a restart. Undoing would then remove one of the two files.
	found, _, err := c.files.mount.Ops.Lookup(ctx, silly.who, original.OnServer())
	if err == nil && found.Handle != c.inode.Handle || errors.Is(err, syscall.ENOENT) && !silly.moved {
		return
	}
	defer c.setSillyName(nil)
	c.inode.RemovedHere.Store(false)
	if silly.moved {
		silly.reportLeftover(silly.RenameTo(ctx, silly.who, original))
	} else {
		silly.reportLeftover(silly.Remove(ctx, silly.who, false))
	}
}

// setSillyName records the silly name, or with nil that there is none.
func (c *Content) setSillyName(silly *sillyName) {
	if silly != nil {
		silly.Parent.TryReference()
		silly.Parent.Dir.AddSilly(silly.Text, c.inode)
	}
	if old := c.silly.Swap(silly); old != nil {
		old.Parent.Dir.RemoveSilly(old.Text)
		old.Parent.Release(1)
		c.inode.Doubt() // Its link count and ctime have moved.
	}
}

// isSticky reports whether a directory may let who make a name for a file, and then not remove it.
func isSticky(dir, file *inode.Inode, who *nfs.Identity) bool {
	uid := userns.RealUID()
	if who != nil {
		uid = who.UID
	}
	stat := dir.Stat()
	return stat.Mode&syscall.S_ISVTX != 0 && uid != file.Stat().UID && uid != stat.UID
}

// removeSillyName follows the file's last close, and has the content's last reference.
func (c *Content) removeSillyName() {
	_ = c.renaming.Acquire(context.Background(), 1)
	// The name stays on record until it is gone, so that listings leave it out and a removal of its directory waits.
	if silly := c.silly.Load(); silly != nil {
		silly.reportLeftover(silly.Remove(c.files.mount.Life, silly.who, false))
		c.setSillyName(nil)
	}
	c.renaming.Release(1)
	done := *c.removal.Load()
	defer close(done)
	c.removal.Store(nil)
	c.unreference()
}

func (silly *sillyName) reportLeftover(err error) {
	if err != nil && !nfs.IsGone(err) {
		silly.Parent.Mount.Log.Warnf("the silly-renamed file %s is left on the server: %v", silly.Text, err)
	}
}

// Evacuate moves this mount's silly names out of the directory that has a name, which is about to go, into its parent.
func Evacuate(ctx context.Context, who *nfs.Identity, name namespace.Name) error {
	dir, err := name.Occupant(ctx, who)
	if dir == nil || dir.Dir == nil {
		return err
	}
	for _, n := range dir.Dir.SillyObjects() {
		c := contentOf(n)
		if c == nil {
			continue
		}
		if err := acquire(ctx, c.renaming, 1); err != nil {
			return err
		}
		wait.Announce(ctx)
		err := dir.Mount.Ops.Together(ctx, order.Names(name.Occupied()), func(ctx context.Context) error {
			silly := c.silly.Load()
			if silly == nil || silly.Parent != dir {
				return nil
			}
			moved := &sillyName{namespace.Name{Parent: name.Parent, Text: silly.Text}, who, true}
			if err := moved.takeFrom(ctx, silly.Name); err == nil {
				c.setSillyName(moved)
			} else if !nfs.IsGone(err) {
				return syscall.ENOTEMPTY
			}
			return nil
		}, func() { c.renaming.Release(1) })
		if err != nil {
			return err
		}
	}
	return nil
}
