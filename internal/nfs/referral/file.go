package referral

import (
	"context"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
)

// file is open beyond a referral. Those of the first export are not wrapped.
type file struct {
	nfs.File
	j *junction
}

func (j *junction) file(f nfs.File) nfs.File {
	if j == nil || f == nil {
		return f
	}
	return &file{f, j}
}

func (j *junction) opened(opened nfs.Opened, err error) (nfs.Opened, error) {
	if j.attr(opened.Attr); opened.Read != nil {
		j.attr(opened.Read.After)
	}
	opened.File = j.file(opened.File)
	return opened, err
}

func (f *file) Read(ctx context.Context, offset uint64, into buf.Span) (nfs.ReadResult, error) {
	result, err := f.File.Read(ctx, offset, into)
	f.j.attr(result.After)
	return result, err
}

func (f *file) Write(ctx context.Context, offset uint64, data buf.Span, stable bool) (nfs.WriteResult, error) {
	result, err := f.File.Write(ctx, offset, data, stable)
	f.j.attr(result.After)
	return result, err
}

func (f *file) WriteAndSet(ctx context.Context, offset uint64, data buf.Span, change nfs.SetAttr) (nfs.WriteResult, bool, error) {
	result, set, err := f.File.WriteAndSet(ctx, offset, data, change)
	f.j.attr(result.After)
	return result, set, err
}

func (f *file) Commit(ctx context.Context) (nfs.Verifier, nfs.Update, error) {
	verifier, update, err := f.File.Commit(ctx)
	f.j.attr(update.After)
	return verifier, update, err
}

func (f *file) SetAttr(ctx context.Context, change nfs.SetAttr) (nfs.Update, error) {
	return f.j.update(f.File.SetAttr(ctx, change))
}

func (f *file) Allocate(ctx context.Context, offset, length uint64) (nfs.Update, error) {
	return f.j.update(f.File.Allocate(ctx, offset, length))
}

func (f *file) Deallocate(ctx context.Context, offset, length uint64) (nfs.Update, error) {
	return f.j.update(f.File.Deallocate(ctx, offset, length))
}

func (f *file) CopyFrom(ctx context.Context, source nfs.File, sourceOffset, offset, length uint64) (uint64, nfs.Update, error) {
	from, wrapped := source.(*file)
	if !wrapped || from.j != f.j {
		return 0, nfs.Update{}, nfs.ErrXDev
	}
	n, update, err := f.File.CopyFrom(ctx, from.File, sourceOffset, offset, length)
	f.j.attr(update.After)
	return n, update, err
}
