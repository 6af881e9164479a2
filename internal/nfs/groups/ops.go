package groups

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/nfs"
)

// maxWarnings bounds the users that the log tells of the limit.
const maxWarnings = 1024

type ops struct {
	nfs.Ops
	self  *nfs.Identity
	known func() *table

	log *logrus.Logger
	// warned holds the uids of the warnings.
	warned   sync.Map
	warnings atomic.Int32
}

// Wrap returns an export whose calls carry the groups that they need. self is who a nil identity stands for.
func Wrap(next nfs.Ops, self *nfs.Identity, log *logrus.Logger) nfs.Ops {
	o := &ops{Ops: next, self: self, log: log, known: sync.OnceValue(func() *table {
		known, root := &table{}, next.Root()
		known.set(root.Handle, root.Attr.GID)
		return known
	})}
	o.warnOnce(self)
	return o
}

func (o *ops) callerFor(who *nfs.Identity) caller {
	user := cmp.Or(who, o.self)
	if fits(user) {
		return caller{next: o.Ops, who: who}
	}
	o.warnOnce(user)
	return caller{next: o.Ops, who: user, known: o.known()}
}

func (o *ops) warnOnce(who *nfs.Identity) {
	if _, done := o.warned.Load(who.UID); done || o.warnings.Load() >= maxWarnings {
		return
	}
	if limit := Check(who); limit != nil {
		if _, done := o.warned.LoadOrStore(who.UID, nil); !done {
			o.warnings.Add(1)
			o.log.Warn(limit)
		}
	}
}

func (o *ops) GetAttr(ctx context.Context, who *nfs.Identity, object nfs.Handle) (nfs.Attr, error) {
	return o.callerFor(who).getAttr(ctx, object)
}

func (o *ops) SetAttr(ctx context.Context, who *nfs.Identity, object nfs.Handle, change nfs.SetAttr) (nfs.Update, error) {
	return o.callerFor(who).setAttr(ctx, object, change)
}

func (c caller) setAttr(ctx context.Context, object nfs.Handle, change nfs.SetAttr) (update nfs.Update, err error) {
	what := about(object)
	what.newGroup = change.GID
	err = c.do(ctx, what, func(as *nfs.Identity) (err error) {
		update, err = c.next.SetAttr(ctx, as, object, change)
		return err
	})
	c.learn(object, update.After)
	return update, err
}

func (o *ops) Access(ctx context.Context, who *nfs.Identity, object nfs.Handle) (rights nfs.Access, update nfs.Update, err error) {
	c, what := o.callerFor(who), about(object)
	what.reportsRights = true
	err = c.do(ctx, what, func(as *nfs.Identity) (err error) {
		rights, update, err = o.Ops.Access(ctx, as, object)
		c.learn(object, update.After)
		return err
	})
	return rights, update, err
}

func (o *ops) ReadLink(ctx context.Context, who *nfs.Identity, link nfs.Handle) (target string, err error) {
	err = o.callerFor(who).do(ctx, about(link), func(as *nfs.Identity) (err error) {
		target, err = o.Ops.ReadLink(ctx, as, link)
		return err
	})
	return target, err
}

func (o *ops) Lookup(ctx context.Context, who *nfs.Identity, name nfs.Name) (entry nfs.Entry, dir nfs.Update, err error) {
	c := o.callerFor(who)
	err = c.do(ctx, about(name.Dir), func(as *nfs.Identity) (err error) {
		entry, dir, err = o.Ops.Lookup(ctx, as, name)
		return err
	})
	c.learn(name.Dir, dir.After)
	c.learn(entry.Handle, &entry.Attr)
	return entry, dir, err
}

func (o *ops) Make(ctx context.Context, who *nfs.Identity, name nfs.Name, object nfs.NewObject) (entry nfs.Entry, dir nfs.Update, err error) {
	c := o.callerFor(who)
	err = c.do(ctx, about(name.Dir), func(as *nfs.Identity) (err error) {
		entry, dir, err = o.Ops.Make(ctx, as, name, object)
		return err
	})
	c.learn(entry.Handle, &entry.Attr)
	return entry, dir, err
}

func (o *ops) Link(ctx context.Context, who *nfs.Identity, object nfs.Handle, name nfs.Name) (dir nfs.Update, err error) {
	err = o.callerFor(who).do(ctx, about(name.Dir, object), func(as *nfs.Identity) (err error) {
		dir, err = o.Ops.Link(ctx, as, object, name)
		return err
	})
	return dir, err
}

func (o *ops) Remove(ctx context.Context, who *nfs.Identity, name nfs.Name, isDirectory bool) (dir nfs.Update, err error) {
	err = o.callerFor(who).do(ctx, about(name.Dir), func(as *nfs.Identity) (err error) {
		dir, err = o.Ops.Remove(ctx, as, name, isDirectory)
		return err
	})
	return dir, err
}

// Rename concerns the object too: a directory that changes its parent must be writable, for the sake of "..".
func (o *ops) Rename(ctx context.Context, who *nfs.Identity, from, to nfs.Name) (fromDir, toDir nfs.Update, err error) {
	what := about(from.Dir)
	if to.Dir != from.Dir {
		what = about(from.Dir, to.Dir, from.Was)
	}
	err = o.callerFor(who).do(ctx, what, func(as *nfs.Identity) (err error) {
		fromDir, toDir, err = o.Ops.Rename(ctx, as, from, to)
		return err
	})
	return fromDir, toDir, err
}

func (o *ops) ReadDir(ctx context.Context, who *nfs.Identity, dir nfs.Handle, position nfs.Position) (page nfs.Page, err error) {
	c := o.callerFor(who)
	err = c.do(ctx, about(dir), func(as *nfs.Identity) (err error) {
		page, err = o.Ops.ReadDir(ctx, as, dir, position)
		return err
	})
	for i := range page.Entries {
		c.learn(page.Entries[i].Handle, &page.Entries[i].Attr)
	}
	return page, err
}

func (o *ops) GetXattr(ctx context.Context, who *nfs.Identity, object nfs.Handle, name string) (value []byte, err error) {
	err = o.callerFor(who).do(ctx, about(object), func(as *nfs.Identity) (err error) {
		value, err = o.Ops.GetXattr(ctx, as, object, name)
		return err
	})
	return value, err
}

func (o *ops) SetXattr(ctx context.Context, who *nfs.Identity, object nfs.Handle, name string, value []byte, mode nfs.XattrMode) (update nfs.Update, err error) {
	err = o.callerFor(who).do(ctx, about(object), func(as *nfs.Identity) (err error) {
		update, err = o.Ops.SetXattr(ctx, as, object, name, value, mode)
		return err
	})
	return update, err
}

func (o *ops) RemoveXattr(ctx context.Context, who *nfs.Identity, object nfs.Handle, name string) (update nfs.Update, err error) {
	err = o.callerFor(who).do(ctx, about(object), func(as *nfs.Identity) (err error) {
		update, err = o.Ops.RemoveXattr(ctx, as, object, name)
		return err
	})
	return update, err
}

func (o *ops) ListXattrs(ctx context.Context, who *nfs.Identity, object nfs.Handle) (names []string, err error) {
	err = o.callerFor(who).do(ctx, about(object), func(as *nfs.Identity) (err error) {
		names, err = o.Ops.ListXattrs(ctx, as, object)
		return err
	})
	return names, err
}
