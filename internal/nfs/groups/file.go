package groups

import (
	"context"

	"rdmafs/internal/nfs"
)

// file keeps the groups that it was opened with, which include its own, and mends the calls that need others.
type file struct {
	nfs.File
	opener caller
	handle nfs.Handle
}

func (o *ops) Open(ctx context.Context, who *nfs.Identity, handle nfs.Handle, mode nfs.OpenMode) (nfs.Opened, error) {
	c := o.callerFor(who)
	return c.open(ctx, handle, func(as *nfs.Identity) (nfs.Opened, error) {
		opened, err := o.Ops.Open(ctx, as, handle, mode)
		if err == nil && c.known != nil && opened.Attr == nil && !o.Delegated(handle) {
			// A wrong group would show only at a write. The caller would make this call next, so it adds none.
			var update nfs.Update
			opened.Access, update, err = o.Ops.Access(ctx, as, handle)
			opened.Attr = update.After
		}
		return opened, err
	})
}

func (o *ops) OpenSmall(ctx context.Context, who *nfs.Identity, handle nfs.Handle, open nfs.SmallOpen) (nfs.Opened, error) {
	return o.callerFor(who).open(ctx, handle, func(as *nfs.Identity) (nfs.Opened, error) { return o.Ops.OpenSmall(ctx, as, handle, open) })
}

func (c caller) open(ctx context.Context, handle nfs.Handle, call func(as *nfs.Identity) (nfs.Opened, error)) (opened nfs.Opened, err error) {
	what := about(handle)
	what.reportsRights = true
	err = c.do(ctx, what, func(as *nfs.Identity) (err error) {
		discard(ctx, opened.File)
		opened, err = call(as)
		c.learn(handle, opened.Attr)
		return err
	})
	if err != nil {
		discard(ctx, opened.File)
		return nfs.Opened{}, err
	}
	opened.File = c.wrap(opened.File, handle)
	return opened, nil
}

// Create may find a file under the name, whose group is not known beforehand. It then opens that again.
func (o *ops) Create(ctx context.Context, who *nfs.Identity, name nfs.Name, spec nfs.NewFile) (created nfs.Created, err error) {
	c := o.callerFor(who)
	var sent *nfs.Identity
	create := func(as *nfs.Identity) (err error) {
		discard(ctx, created.File)
		sent = as
		created, err = o.Ops.Create(ctx, as, name, spec)
		c.learn(created.Handle, &created.Attr)
		return err
	}
	err = c.do(ctx, about(name.Dir), create)
	if c.known != nil && !spec.Exclusive && !created.New {
		found := created.Entry
		if refused(err) {
			found, _, _ = o.Lookup(ctx, who, name) // If there is none, the refusal stands.
		}
		if group := found.Attr.GID; found.Handle != "" && has(c.who, group) && !has(sent, group) {
			if err = c.do(ctx, about(name.Dir, found.Handle), create); err != nil {
				discard(ctx, created.File)
				return nfs.Created{Dir: created.Dir}, err
			}
		}
	}
	created.File = c.wrap(created.File, created.Handle)
	return created, err
}

// discard closes the file of an attempt that is not used, if it has one.
func discard(ctx context.Context, f nfs.File) {
	if f != nil {
		_ = f.Close(ctx) // Nothing was written, and version 4 tries again by itself.
	}
}

func (c caller) wrap(f nfs.File, handle nfs.Handle) nfs.File {
	if c.known == nil || f == nil {
		return f
	}
	return &file{File: f, opener: c, handle: handle}
}

// SetAttr needs the open only to change the size (RFC 8881 §18.30.3).
func (f *file) SetAttr(ctx context.Context, change nfs.SetAttr) (nfs.Update, error) {
	if change.Size != nil {
		return f.File.SetAttr(ctx, change)
	}
	return f.opener.setAttr(ctx, f.handle, change)
}

// CopyFrom goes with the destination's groups. If the source needs another, the caller has to read and write.
func (f *file) CopyFrom(ctx context.Context, source nfs.File, sourceOffset, offset, length uint64) (uint64, nfs.Update, error) {
	if wrapped, ok := source.(*file); ok {
		source = wrapped.File
	}
	count, update, err := f.File.CopyFrom(ctx, source, sourceOffset, offset, length)
	if refused(err) {
		err = nfs.ErrNotSupported
	}
	return count, update, err
}
