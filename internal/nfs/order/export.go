package order

import (
	"context"

	"rdmafs/internal/nfs"
)

// GetAttr implements nfs.Ops.
func (o *Ops) GetAttr(ctx context.Context, who *nfs.Identity, handle nfs.Handle) (nfs.Attr, error) {
	if err := o.await(ctx, Target{Object: handle}); err != nil {
		return nfs.Attr{}, err
	}
	return o.Ops.GetAttr(ctx, who, handle)
}

// SetAttr implements nfs.Ops.
func (o *Ops) SetAttr(ctx context.Context, who *nfs.Identity, handle nfs.Handle, change nfs.SetAttr) (nfs.Update, error) {
	return run(ctx, o, object(handle), func(ctx context.Context) (nfs.Update, error) { return o.Ops.SetAttr(ctx, who, handle, change) })
}

// Access implements nfs.Ops.
func (o *Ops) Access(ctx context.Context, who *nfs.Identity, handle nfs.Handle) (nfs.Access, nfs.Update, error) {
	if err := o.await(ctx, Target{Object: handle}); err != nil {
		return 0, nfs.Update{}, err
	}
	return o.Ops.Access(ctx, who, handle)
}

// Lookup implements nfs.Ops. Only its answer says which object it concerns, so it may have to ask again.
func (o *Ops) Lookup(ctx context.Context, who *nfs.Identity, name nfs.Name) (nfs.Entry, nfs.Update, error) {
	if err := o.await(ctx, Target{name.Dir, name.Name}); err != nil {
		return nfs.Entry{}, nfs.Update{}, err
	}
	earlier := o.earlier(ctx)
	entry, update, err := o.Ops.Lookup(ctx, who, name)
	switch outdated, waitErr := follow(ctx, earlier, Target{Object: entry.Handle}); {
	case waitErr != nil:
		return nfs.Entry{}, nfs.Update{}, waitErr
	case outdated:
		return o.Ops.Lookup(ctx, who, name)
	default:
		return entry, update, err
	}
}

// ReadDir implements nfs.Ops, and asks again as Lookup does.
func (o *Ops) ReadDir(ctx context.Context, who *nfs.Identity, dir nfs.Handle, position nfs.Position) (nfs.Page, error) {
	if err := o.await(ctx, Target{Object: dir}); err != nil {
		return nfs.Page{}, err
	}
	earlier := o.earlier(ctx)
	page, err := o.Ops.ReadDir(ctx, who, dir, position)
	if len(earlier) == 0 {
		return page, err
	}
	listed := make([]Target, len(page.Entries))
	for i := range listed {
		listed[i].Object = page.Entries[i].Handle
	}
	switch outdated, waitErr := follow(ctx, earlier, listed...); {
	case waitErr != nil:
		return nfs.Page{}, waitErr
	case outdated:
		return o.Ops.ReadDir(ctx, who, dir, position)
	default:
		return page, err
	}
}

// pair holds the two results of a change.
type pair[A, B any] struct {
	first  A
	second B
}

func paired[A, B any](first A, second B, err error) (pair[A, B], error) {
	return pair[A, B]{first, second}, err
}

func unpaired[A, B any](p pair[A, B], err error) (A, B, error) { return p.first, p.second, err }

// Make implements nfs.Ops.
func (o *Ops) Make(ctx context.Context, who *nfs.Identity, name nfs.Name, what nfs.NewObject) (nfs.Entry, nfs.Update, error) {
	return unpaired(run(ctx, o, Names(name), func(ctx context.Context) (pair[nfs.Entry, nfs.Update], error) {
		return paired(o.Ops.Make(ctx, who, name, what))
	}))
}

// Link implements nfs.Ops.
func (o *Ops) Link(ctx context.Context, who *nfs.Identity, handle nfs.Handle, name nfs.Name) (nfs.Update, error) {
	return run(ctx, o, append(Names(name), Target{Object: handle}), func(ctx context.Context) (nfs.Update, error) {
		return o.Ops.Link(ctx, who, handle, name)
	})
}

// Remove implements nfs.Ops.
func (o *Ops) Remove(ctx context.Context, who *nfs.Identity, name nfs.Name, isDirectory bool) (nfs.Update, error) {
	return run(ctx, o, Names(name), func(ctx context.Context) (nfs.Update, error) { return o.Ops.Remove(ctx, who, name, isDirectory) })
}

// Rename implements nfs.Ops.
func (o *Ops) Rename(ctx context.Context, who *nfs.Identity, from, to nfs.Name) (fromDir, toDir nfs.Update, err error) {
	return unpaired(run(ctx, o, Names(from, to), func(ctx context.Context) (pair[nfs.Update, nfs.Update], error) {
		return paired(o.Ops.Rename(ctx, who, from, to))
	}))
}

// Open implements nfs.Ops.
func (o *Ops) Open(ctx context.Context, who *nfs.Identity, handle nfs.Handle, mode nfs.OpenMode) (nfs.Opened, error) {
	return o.open(ctx, handle, func() (nfs.Opened, error) { return o.Ops.Open(ctx, who, handle, mode) })
}

// OpenSmall implements nfs.Ops.
func (o *Ops) OpenSmall(ctx context.Context, who *nfs.Identity, handle nfs.Handle, open nfs.SmallOpen) (nfs.Opened, error) {
	return o.open(ctx, handle, func() (nfs.Opened, error) { return o.Ops.OpenSmall(ctx, who, handle, open) })
}

func (o *Ops) open(ctx context.Context, handle nfs.Handle, call func() (nfs.Opened, error)) (nfs.Opened, error) {
	if err := o.await(ctx, Target{Object: handle}); err != nil {
		return nfs.Opened{}, err
	}
	opened, err := call()
	if err == nil {
		opened.File = &file{opened.File, o, handle}
	}
	return opened, err
}

// Create implements nfs.Ops.
func (o *Ops) Create(ctx context.Context, who *nfs.Identity, name nfs.Name, what nfs.NewFile) (nfs.Created, error) {
	targets := Names(name)
	if err := o.admit(ctx, targets); err != nil {
		return nfs.Created{}, err
	}
	created, err := start(ctx, o, targets,
		func(ctx context.Context) (nfs.Created, error) { return o.Ops.Create(ctx, who, name, what) },
		func(unwanted nfs.Created) { _ = unwanted.File.Close(o.detached) }) // A failed close is tried again in the background.
	if err == nil {
		created.File = &file{created.File, o, created.Handle}
	}
	return created, err
}

// GetXattr implements nfs.Ops.
func (o *Ops) GetXattr(ctx context.Context, who *nfs.Identity, handle nfs.Handle, name string) ([]byte, error) {
	if err := o.await(ctx, Target{Object: handle}); err != nil {
		return nil, err
	}
	return o.Ops.GetXattr(ctx, who, handle, name)
}

// ListXattrs implements nfs.Ops.
func (o *Ops) ListXattrs(ctx context.Context, who *nfs.Identity, handle nfs.Handle) ([]string, error) {
	if err := o.await(ctx, Target{Object: handle}); err != nil {
		return nil, err
	}
	return o.Ops.ListXattrs(ctx, who, handle)
}

// SetXattr implements nfs.Ops.
func (o *Ops) SetXattr(ctx context.Context, who *nfs.Identity, handle nfs.Handle, name string, value []byte, mode nfs.XattrMode) (nfs.Update, error) {
	value = append([]byte(nil), value...) // The change may outlast the caller's buffer.
	return run(ctx, o, object(handle), func(ctx context.Context) (nfs.Update, error) {
		return o.Ops.SetXattr(ctx, who, handle, name, value, mode)
	})
}

// RemoveXattr implements nfs.Ops.
func (o *Ops) RemoveXattr(ctx context.Context, who *nfs.Identity, handle nfs.Handle, name string) (nfs.Update, error) {
	return run(ctx, o, object(handle), func(ctx context.Context) (nfs.Update, error) { return o.Ops.RemoveXattr(ctx, who, handle, name) })
}
