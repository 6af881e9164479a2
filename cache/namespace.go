package cache

import (
	"context"
	"errors"
	"syscall"

	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// mergeMutation takes in the outcome of a call that set out to change a name. It leaves the
// name unbound if the call succeeded, and doubted if not. The caller holds fs.mu.
func (fs *filesystem) mergeMutation(l link, update nfs.Update, sent moment, err error) {
	dir := l.parent
	fs.merge(dir, update, sent, mutated)
	now := fs.now()
	dir.dir.pages, dir.dir.changed, dir.dir.mutated = nil, now, now

	n := dir.dir.known(l.name)
	l.unbind()
	if n == nil {
		return
	}
	fs.doubt(n) // Its link count and ctime have moved.
	n.changedHere = true
	if err != nil {
		l.bind(binding{node: n}, false)
		fs.notices.add(notice{node: dir.id, name: l.name})
	}
}

// added takes in the outcome of a call that made a name, and hands out what it made.
func (fs *filesystem) added(l link, made nfs.Entry, update nfs.Update, sent moment, err error) (vfs.Entry, error) {
	var entry vfs.Entry
	locked(&fs.mu, func() {
		if fs.mergeMutation(l, update, sent, err); err == nil {
			entry = fs.handOut(l, binding{node: fs.intern(made, sent)}, true, fs.now())
		}
	})
	return entry, fs.checkStale(l.parent, err)
}

// Make creates an object of any type, under a name that must be free.
func (fs *filesystem) Make(ctx context.Context, who *nfs.Identity, name vfs.Name, object nfs.NewObject) (vfs.Entry, error) {
	if object.Type == nfs.Regular {
		entry, f, err := fs.Create(ctx, who, name, object.Mode, object.Umask, syscall.O_WRONLY|syscall.O_EXCL)
		if err == nil {
			f.Release()
		}
		return entry, err
	}
	l, err := fs.resolve(name)
	if err != nil {
		return vfs.Entry{}, err
	}
	sent := fs.now()
	made, update, err := fs.ops.Make(ctx, who, l.onServer(), object)
	return fs.added(l, made, update, sent, err)
}

// Link gives a node another name.
func (fs *filesystem) Link(ctx context.Context, who *nfs.Identity, id vfs.NodeID, name vfs.Name) (vfs.Entry, error) {
	l, err := fs.resolve(name)
	if err != nil {
		return vfs.Entry{}, err
	}
	n, err := fs.flushed(ctx, id, written)
	if err != nil {
		return vfs.Entry{}, err
	}
	if err := fs.link(ctx, who, n, l); err != nil {
		return vfs.Entry{}, err
	}
	fs.attributesAfterChange(ctx, who, n, 0)
	fs.contentOf(n).announceGrowth(ctx)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.handOut(l, binding{node: n}, true, fs.now()), nil
}

func (fs *filesystem) link(ctx context.Context, who *nfs.Identity, n *node, l link) error {
	sent := fs.now()
	update, err := fs.ops.Link(ctx, who, n.handle, l.onServer())
	locked(&fs.mu, func() {
		fs.mergeMutation(l, update, sent, err)
		fs.merge(n, nfs.Update{}, sent, mutated)
	})
	return fs.checkStale(n, fs.checkStale(l.parent, err))
}

// Unlink removes a name of anything but a directory. A file that is open here stays usable.
func (fs *filesystem) Unlink(ctx context.Context, who *nfs.Identity, name vfs.Name) error {
	l, err := fs.resolve(name)
	if err != nil {
		return err
	}
	return fs.displace(ctx, func(ctx context.Context, open *content) error {
		if open != nil {
			return fs.hide(ctx, who, open, l, moveName)
		}
		return fs.remove(ctx, who, l, false)
	}, l)
}

// RemoveDir removes a directory that is empty but for this mount's hidden files.
func (fs *filesystem) RemoveDir(ctx context.Context, who *nfs.Identity, name vfs.Name) error {
	l, err := fs.resolve(name)
	if err != nil {
		return err
	}
	if err := fs.evacuate(ctx, who, l); err != nil {
		return err
	}
	return fs.remove(ctx, who, l, true)
}

func (fs *filesystem) remove(ctx context.Context, who *nfs.Identity, l link, isDirectory bool) error {
	sent := fs.now()
	update, err := fs.ops.Remove(ctx, who, fs.occupied(l), isDirectory)
	locked(&fs.mu, func() {
		if err == nil {
			l.noteRemoval()
		}
		fs.mergeMutation(l, update, sent, err)
		if err == nil || errors.Is(err, syscall.ENOENT) {
			l.markAbsent()
		}
	})
	return fs.checkStale(l.parent, notEmpty(err))
}

// noteRemoval comes before the name is unbound. The caller holds fs.mu.
func (l link) noteRemoval() {
	if n := l.parent.dir.known(l.name); n != nil {
		n.removedHere = n.dir != nil || n.attr.Links <= 1
	}
}

// notEmpty settles on one of the two errors that POSIX allows for a directory that is in the way.
func notEmpty(err error) error {
	if errors.Is(err, syscall.EEXIST) {
		return syscall.ENOTEMPTY
	}
	return err
}

// Rename moves a name, and replaces whatever has the new one. A replaced file that is open here stays usable.
func (fs *filesystem) Rename(ctx context.Context, who *nfs.Identity, from, to vfs.Name) error {
	source, err := fs.resolve(from)
	if err != nil {
		return err
	}
	target, err := fs.resolve(to)
	if err != nil {
		return err
	}
	if err := fs.evacuate(ctx, who, target); err != nil {
		return err
	}
	return fs.displace(ctx, func(ctx context.Context, open *content) error {
		if open == nil {
			return fs.rename(ctx, who, source, target)
		}
		if err := fs.hide(ctx, who, open, target, keepName); err != nil {
			return err
		}
		err := fs.rename(ctx, who, source, target)
		if err != nil {
			fs.unhide(ctx, open, target)
		}
		return err
	}, target, source)
}

func (fs *filesystem) rename(ctx context.Context, who *nfs.Identity, source, target link) error {
	sent := fs.now()
	sourceUpdate, targetUpdate, err := fs.ops.Rename(ctx, who, fs.occupied(source), fs.occupied(target))
	locked(&fs.mu, func() {
		moved, replaced := source.parent.dir.known(source.name), target.parent.dir.known(target.name)
		if err == nil && moved != replaced {
			target.noteRemoval()
		}
		fs.mergeMutation(source, sourceUpdate, sent, err)
		fs.mergeMutation(target, targetUpdate, sent, err)
		// Renaming one name of a file onto another does nothing, so the source's absence is left to a lookup.
		if err == nil && moved != nil {
			// The kernel carries the old name's lease over.
			target.bind(binding{node: moved, leased: fs.now().add(fs.settings.Load().DirAttributes.Max)}, true)
			if moved == replaced {
				source.bind(binding{node: moved}, false)
			}
		}
	})
	return fs.checkStale(source.parent, fs.checkStale(target.parent, notEmpty(err)))
}
