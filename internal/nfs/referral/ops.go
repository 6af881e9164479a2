package referral

import (
	"context"
	"errors"

	"rdmafs/internal/nfs"
)

// Lookup implements nfs.Ops.
func (o *Ops) Lookup(ctx context.Context, who *nfs.Identity, name nfs.Name) (nfs.Entry, nfs.Update, error) {
	ops, j, inner, err := o.routeName(ctx, name)
	if err != nil {
		return nfs.Entry{}, nfs.Update{}, err
	}
	entry, dir, err := ops.Lookup(ctx, who, inner)
	j.attr(dir.After)
	referral, referred := errors.AsType[*nfs.Referral](err)
	if !referred {
		j.entry(&entry)
		return entry, dir, err
	}
	if j, err = o.meet(j, name, dir.After, referral.Locations); err != nil {
		return entry, dir, err
	}
	briefly, cancel := context.WithTimeout(ctx, refreshLimit)
	defer cancel()
	_, _ = o.GetAttr(briefly, who, nfs.Handle(j.prefix)) // It refreshes j.top. If it fails, the last attributes are returned.
	return nfs.Entry{Handle: nfs.Handle(j.prefix), Attr: *j.top.Load()}, dir, nil
}

func (o *Ops) routeName(ctx context.Context, name nfs.Name) (nfs.Ops, *junction, nfs.Name, error) {
	ops, j, err := o.route(ctx, &name.Dir)
	if err == nil {
		name.Was = j.inward(name.Was)
	}
	return ops, j, name, err
}

// unfollowed reports whether a handle is that of a referral which has yet to be entered.
// What ls -l asks about one does not follow it, or listing its parent would follow them all.
func (o *Ops) unfollowed(handle nfs.Handle) bool {
	j := o.junctionOf(handle)
	return j != nil && j.export.Load() == nil
}

// GetAttr implements nfs.Ops.
func (o *Ops) GetAttr(ctx context.Context, who *nfs.Identity, object nfs.Handle) (nfs.Attr, error) {
	if o.unfollowed(object) {
		return *o.junctionOf(object).top.Load(), nil
	}
	ops, j, err := o.route(ctx, &object)
	if err != nil {
		return nfs.Attr{}, err
	}
	attr, err := ops.GetAttr(ctx, who, object)
	if err == nil {
		j.attr(&attr)
	}
	return attr, err
}

// Link implements nfs.Ops.
func (o *Ops) Link(ctx context.Context, who *nfs.Identity, object nfs.Handle, name nfs.Name) (nfs.Update, error) {
	if o.junctionOf(object) != o.junctionOf(name.Dir) {
		return nfs.Update{}, nfs.ErrXDev
	}
	ops, j, name, err := o.routeName(ctx, name)
	if err != nil {
		return nfs.Update{}, err
	}
	return j.update(ops.Link(ctx, who, j.inward(object), name))
}

// Rename implements nfs.Ops.
func (o *Ops) Rename(ctx context.Context, who *nfs.Identity, from, to nfs.Name) (fromDir, toDir nfs.Update, _ error) {
	if o.junctionOf(from.Dir) != o.junctionOf(to.Dir) {
		return fromDir, toDir, nfs.ErrXDev
	}
	ops, j, from, err := o.routeName(ctx, from)
	if err != nil {
		return fromDir, toDir, err
	}
	to.Dir, to.Was = j.inward(to.Dir), j.inward(to.Was)
	fromDir, toDir, err = ops.Rename(ctx, who, from, to)
	if j.attr(fromDir.After); toDir.After != fromDir.After {
		j.attr(toDir.After)
	}
	return fromDir, toDir, err
}

// Delegated implements nfs.Ops.
func (o *Ops) Delegated(file nfs.Handle) bool {
	j := o.junctionOf(file)
	if j == nil {
		return o.Ops.Delegated(file)
	}
	e := j.export.Load()
	return e != nil && e.Delegated(j.inward(file))
}

// SetAttr implements nfs.Ops.
func (o *Ops) SetAttr(ctx context.Context, who *nfs.Identity, object nfs.Handle, change nfs.SetAttr) (nfs.Update, error) {
	ops, j, err := o.route(ctx, &object)
	if err != nil {
		return nfs.Update{}, err
	}
	return j.update(ops.SetAttr(ctx, who, object, change))
}

// Access implements nfs.Ops.
func (o *Ops) Access(ctx context.Context, who *nfs.Identity, object nfs.Handle) (nfs.Access, nfs.Update, error) {
	ops, j, err := o.route(ctx, &object)
	if err != nil {
		return 0, nfs.Update{}, err
	}
	rights, update, err := ops.Access(ctx, who, object)
	j.attr(update.After)
	return rights, update, err
}

// ReadLink implements nfs.Ops.
func (o *Ops) ReadLink(ctx context.Context, who *nfs.Identity, link nfs.Handle) (string, error) {
	ops, _, err := o.route(ctx, &link)
	if err != nil {
		return "", err
	}
	return ops.ReadLink(ctx, who, link)
}

// StatFS implements nfs.Ops.
func (o *Ops) StatFS(ctx context.Context, who *nfs.Identity, object nfs.Handle) (nfs.Space, error) {
	ops, _, err := o.route(ctx, &object)
	if err != nil {
		return nfs.Space{}, err
	}
	return ops.StatFS(ctx, who, object)
}

// Make implements nfs.Ops.
func (o *Ops) Make(ctx context.Context, who *nfs.Identity, name nfs.Name, object nfs.NewObject) (nfs.Entry, nfs.Update, error) {
	ops, j, err := o.route(ctx, &name.Dir)
	if err != nil {
		return nfs.Entry{}, nfs.Update{}, err
	}
	entry, dir, err := ops.Make(ctx, who, name, object)
	j.entry(&entry)
	j.attr(dir.After)
	return entry, dir, err
}

// Remove implements nfs.Ops.
func (o *Ops) Remove(ctx context.Context, who *nfs.Identity, name nfs.Name, isDirectory bool) (nfs.Update, error) {
	ops, j, name, err := o.routeName(ctx, name)
	if err != nil {
		return nfs.Update{}, err
	}
	return j.update(ops.Remove(ctx, who, name, isDirectory))
}

// ReadDir implements nfs.Ops.
func (o *Ops) ReadDir(ctx context.Context, who *nfs.Identity, dir nfs.Handle, position nfs.Position) (nfs.Page, error) {
	ops, j, err := o.route(ctx, &dir)
	if err != nil {
		return nfs.Page{}, err
	}
	page, err := ops.ReadDir(ctx, who, dir, position)
	for i := range page.Entries {
		j.entry(&page.Entries[i].Entry)
	}
	j.attr(page.Dir.After)
	return page, err
}

// Open implements nfs.Ops.
func (o *Ops) Open(ctx context.Context, who *nfs.Identity, file nfs.Handle, mode nfs.OpenMode) (nfs.Opened, error) {
	ops, j, err := o.route(ctx, &file)
	if err != nil {
		return nfs.Opened{}, err
	}
	return j.opened(ops.Open(ctx, who, file, mode))
}

// OpenSmall implements nfs.Ops.
func (o *Ops) OpenSmall(ctx context.Context, who *nfs.Identity, file nfs.Handle, open nfs.SmallOpen) (nfs.Opened, error) {
	ops, j, err := o.route(ctx, &file)
	if err != nil {
		return nfs.Opened{}, err
	}
	return j.opened(ops.OpenSmall(ctx, who, file, open))
}

// Create implements nfs.Ops.
func (o *Ops) Create(ctx context.Context, who *nfs.Identity, name nfs.Name, spec nfs.NewFile) (nfs.Created, error) {
	ops, j, err := o.route(ctx, &name.Dir)
	if err != nil {
		return nfs.Created{}, err
	}
	created, err := ops.Create(ctx, who, name, spec)
	j.entry(&created.Entry)
	j.attr(created.Dir.After)
	created.File = j.file(created.File)
	return created, err
}

// GetXattr implements nfs.Ops.
func (o *Ops) GetXattr(ctx context.Context, who *nfs.Identity, object nfs.Handle, name string) ([]byte, error) {
	if o.unfollowed(object) {
		return nil, nfs.ErrNotSupported
	}
	ops, _, err := o.route(ctx, &object)
	if err != nil {
		return nil, err
	}
	return ops.GetXattr(ctx, who, object, name)
}

// ListXattrs implements nfs.Ops.
func (o *Ops) ListXattrs(ctx context.Context, who *nfs.Identity, object nfs.Handle) ([]string, error) {
	if o.unfollowed(object) {
		return nil, nil
	}
	ops, _, err := o.route(ctx, &object)
	if err != nil {
		return nil, err
	}
	return ops.ListXattrs(ctx, who, object)
}

// SetXattr implements nfs.Ops.
func (o *Ops) SetXattr(ctx context.Context, who *nfs.Identity, object nfs.Handle, name string, value []byte, mode nfs.XattrMode) (nfs.Update, error) {
	ops, j, err := o.route(ctx, &object)
	if err != nil {
		return nfs.Update{}, err
	}
	return j.update(ops.SetXattr(ctx, who, object, name, value, mode))
}

// RemoveXattr implements nfs.Ops.
func (o *Ops) RemoveXattr(ctx context.Context, who *nfs.Identity, object nfs.Handle, name string) (nfs.Update, error) {
	ops, j, err := o.route(ctx, &object)
	if err != nil {
		return nfs.Update{}, err
	}
	return j.update(ops.RemoveXattr(ctx, who, object, name))
}
