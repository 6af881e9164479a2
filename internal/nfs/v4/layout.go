package nfs4

import (
	"context"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/pnfs"
	"rdmafs/internal/nfs/v4/state"
)

// layoutFile is a file whose data goes to data servers where it can.
type layoutFile struct {
	*file
	direct *pnfs.File
}

func (c *client) newFile(opened *state.File, size uint64) nfs.File {
	f := &file{File: opened, client: c}
	if direct := c.config.Layouts.Open(f, size); direct != nil {
		return &layoutFile{f, direct}
	}
	return f
}

func (f *layoutFile) Read(ctx context.Context, offset uint64, into buf.Span) (nfs.ReadResult, error) {
	return f.direct.Read(ctx, offset, into)
}

func (f *layoutFile) Write(ctx context.Context, offset uint64, data buf.Span, stable bool) (nfs.WriteResult, error) {
	return f.direct.Write(ctx, offset, data, stable)
}

func (f *layoutFile) WriteAndSet(ctx context.Context, offset uint64, data buf.Span, change nfs.SetAttr) (nfs.WriteResult, bool, error) {
	if !f.direct.IsSmall(offset + uint64(data.Len())) {
		result, err := f.Write(ctx, offset, data, true)
		return result, false, err
	}
	if err := f.client.config.Layouts.Publish(ctx, f.Handle()); err != nil {
		return nfs.WriteResult{}, false, err
	}
	return f.file.WriteAndSet(ctx, offset, data, change)
}

func (f *layoutFile) Commit(ctx context.Context) (nfs.Verifier, nfs.Update, error) {
	return f.direct.Commit(ctx)
}

func (f *layoutFile) Survey(ctx context.Context) error { return f.direct.Survey(ctx) }

func (f *layoutFile) Close(ctx context.Context) error {
	f.direct.Close(ctx)
	return f.file.Close(ctx)
}
