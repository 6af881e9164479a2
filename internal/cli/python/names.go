package python

import (
	"cmp"
	"errors"
	"strings"
	"sync"
	"syscall"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// describe gives a symbolic link its target, and the attributes of what it leads to if that is within the export.
func (r *running) describe(at tree.Location, name string, entry nfs.Entry) *info {
	if entry.Attr.Type != nfs.Symlink {
		return infoOf(name, entry)
	}
	target, _ := at.Ops.ReadLink(r.ctx, nil, entry.Handle)
	p, err := r.sharing(at).Find(r.ctx, at.Path+name, engine.FollowLink)
	if err == nil {
		entry = p.Entry
	}
	described := infoOf(name, entry)
	described.Target, described.Dangling = []byte(target), err != nil
	return described
}

// stat describes a link that leads nowhere too, unless it has the flag L.
func (r *running) stat(at tree.Location, op *operation) (result, error) {
	if len(op.Handle) > 0 {
		attr, err := at.Ops.GetAttr(r.ctx, nil, nfs.Handle(op.Handle))
		return result{Info: infoOf("", nfs.Entry{Attr: attr})}, err
	}
	p, err := r.sharing(at).Find(r.ctx, at.Path, engine.KeepLink)
	if err != nil {
		return result{}, err
	}
	described := r.describe(at, "", p.Entry)
	if described.Dangling && op.has("L") { // Following it again says why.
		_, err = at.Find(r.ctx, at.Path, engine.FollowLink)
		err = cmp.Or(err, error(syscall.ENOENT))
	}
	return result{Info: described}, err
}

// list returns the entries down to a depth, each named by what follows the path. It enters no symbolic link below that.
func (r *running) list(at tree.Location, op *operation) (out result, _ error) {
	p, err := r.sharing(at).Find(r.ctx, at.Path, engine.KeepLink)
	if err != nil {
		return out, err
	}
	if out.Info = r.describe(at, "", p.Entry); p.Attr.Type == nfs.Symlink {
		if p, err = at.Find(r.ctx, at.Path, engine.FollowLink); err != nil {
			return out, err
		}
	}
	var mu sync.Mutex
	var failure error
	pool := engine.NewPool()
	var walk func(*engine.Node, int)
	walk = func(dir *engine.Node, depth int) {
		err := pool.Each(r.ctx, at.Ops, dir, func(n *engine.Node) {
			described := r.describe(at, n.Path(), n.Entry)
			mu.Lock()
			if len(out.Entries) == engine.MaxEntries {
				failure = engine.ErrManyEntries
			} else {
				out.Entries = append(out.Entries, *described)
			}
			going := failure == nil
			mu.Unlock()
			if n.Attr.Type == nfs.Directory && depth < op.Depth && going {
				walk(n, depth+1)
			}
		})
		// As os.walk does, it passes over what has gone or is forbidden.
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil || depth > 1 && nfs.IsGone(err):
		case depth > 1 && errors.Is(err, syscall.EACCES):
			out.Forbidden = append(out.Forbidden, []byte(dir.Path()))
		default:
			failure = err
		}
	}
	if p.Attr.Type == nfs.Directory {
		walk(&engine.Node{Item: engine.Item{Entry: p.Entry}}, 1)
	}
	return out, failure
}

// mkdir is os.mkdir, or with the flag r os.makedirs. That accepts a directory which exists, unless it has the flag x too.
func (r *running) mkdir(at tree.Location, op *operation) (result, error) {
	if op.Flags == "r" {
		return result{}, r.makeAll(at, at.Path)
	}
	return result{}, r.withParents(at, op.has("r"), func() error { return r.makeOne(at, at.Path, op.Mode) })
}

// withParents runs what makes a name. If wanted, and if that finds no directory to hold the name, it makes those and runs it again.
func (r *running) withParents(at tree.Location, wanted bool, work func() error) error {
	err := work()
	if parent := parentOf(at.Path); wanted && errors.Is(err, syscall.ENOENT) && parent != at.Path {
		// What is in the way of a directory gets its error from the second run.
		if err = r.makeAll(at, parent); err == nil || errors.Is(err, syscall.EEXIST) {
			err = work()
		}
	}
	return err
}

func (r *running) makeOne(at tree.Location, dir string, mode nfs.Mode) error {
	at.Path = dir
	return r.atFreeName(at, func(name nfs.Name) error {
		_, _, err := at.Ops.Make(r.ctx, nil, name, nfs.NewObject{Type: nfs.Directory, Mode: mode, Umask: r.umask})
		return err
	})
}

// parentOf is path.Dir without its cleaning, which would take "link/.." for ".".
func parentOf(path string) string {
	switch slash := strings.LastIndexByte(strings.TrimRight(path, "/"), '/'); slash {
	case -1:
		return "."
	case 0:
		return "/"
	default:
		return path[:slash]
	}
}

// makeAll is os.makedirs. Unlike `mkdir -p` it fails with ENOENT below a link that leads nowhere, and gives every parent the same umask.
func (r *running) makeAll(at tree.Location, dir string) error {
	at.Path = dir
	err := r.withParents(at, true, func() error { return r.makeOne(at, dir, 0o777) })
	if errors.Is(err, syscall.EEXIST) {
		if p, findErr := at.Find(r.ctx, dir, engine.FollowLink); findErr == nil && p.Attr.Type == nfs.Directory {
			return nil
		}
	}
	return err
}

func (r *running) rmdir(at tree.Location, _ *operation) (result, error) {
	return result{}, at.AtExisting(r.ctx, at.Path, engine.KeepLink, func(p *engine.Place) error {
		switch {
		case p.Attr.Type != nfs.Directory:
			return syscall.ENOTDIR
		case p.Name.Dir == "":
			return syscall.EBUSY
		}
		_, err := at.Ops.Remove(r.ctx, nil, p.Name, true)
		return err
	})
}

func (r *running) remove(at tree.Location, op *operation) (result, error) {
	return result{}, r.removeAt(at, op.Flags == "r")
}

func (r *running) removeAt(at tree.Location, recursive bool) error {
	var failure firstFailure
	tree.Remover{Recursive: recursive, Complain: failure.note}.Remove(r.ctx, []tree.Location{at})
	return failure.err
}

func (r *running) renameTo(at, other tree.Location) error {
	if other.Site != at.Site {
		return syscall.EXDEV
	}
	return at.AtExisting(r.ctx, at.Path, engine.KeepLink, func(from *engine.Place) error {
		to, err := at.Resolve(r.ctx, other.Path, engine.KeepLink)
		if err != nil {
			return err
		}
		return engine.Rename(r.ctx, at.Ops, from, to)
	})
}

// symlink makes a link whose text is Other.
func (r *running) symlink(at tree.Location, op *operation) (result, error) {
	return result{}, r.atFreeName(at, func(name nfs.Name) error {
		_, _, err := at.Ops.Make(r.ctx, nil, name, nfs.NewObject{Type: nfs.Symlink, Mode: 0o777, Target: string(op.Other)})
		return err
	})
}

// link gives Other one more name. As link(2) does, it follows no symbolic link at the end.
func (r *running) link(at tree.Location, op *operation) (result, error) {
	from, err := r.locateOther(op)
	if err != nil {
		return result{}, err
	}
	return result{}, r.linkTo(from, at)
}

func (r *running) linkTo(from, to tree.Location) error {
	if from.Site != to.Site {
		return syscall.EXDEV
	}
	return from.AtExisting(r.ctx, from.Path, engine.KeepLink, func(file *engine.Place) error {
		return r.atFreeName(to, func(name nfs.Name) error {
			if file.Attr.Type == nfs.Directory {
				return syscall.EPERM
			}
			_, err := to.Ops.Link(r.ctx, nil, file.Handle, name)
			return err
		})
	})
}

func (r *running) atFreeName(at tree.Location, work func(nfs.Name) error) error {
	return at.At(r.ctx, at.Path, engine.KeepLink, func(p *engine.Place) error {
		if p.Exists() {
			return syscall.EEXIST
		}
		return work(p.Name)
	})
}

func (r *running) chmod(at tree.Location, op *operation) (result, error) {
	return result{}, r.setAttr(at, nfs.SetAttr{Mode: &op.Mode})
}

// touch sets both times to the server's own, which anyone may who can write to the file.
func (r *running) touch(at tree.Location, _ *operation) (result, error) {
	return result{}, r.setAttr(at, nfs.SetAttr{Atime: &nfs.SetTime{Now: true}, Mtime: &nfs.SetTime{Now: true}})
}

func (r *running) setAttr(at tree.Location, change nfs.SetAttr) error {
	return at.AtExisting(r.ctx, at.Path, engine.FollowLink, func(p *engine.Place) error {
		_, err := at.Ops.SetAttr(r.ctx, nil, p.Handle, change)
		return err
	})
}
