package order

import (
	"context"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
)

// file is an open file whose calls are kept in order.
type file struct {
	remote nfs.File
	ops    *Ops
	handle nfs.Handle
}

func (f *file) await(ctx context.Context) error { return f.ops.await(ctx, Target{Object: f.handle}) }

func (f *file) Read(ctx context.Context, offset uint64, into buf.Span) (nfs.ReadResult, error) {
	if err := f.await(ctx); err != nil {
		return nfs.ReadResult{}, err
	}
	return f.remote.Read(ctx, offset, into)
}

func (f *file) Write(ctx context.Context, offset uint64, data buf.Span, stable bool) (nfs.WriteResult, error) {
	if err := f.admitData(ctx, data); err != nil {
		return nfs.WriteResult{}, err
	}
	return start(ctx, f.ops, object(f.handle), func(ctx context.Context) (nfs.WriteResult, error) {
		defer data.Release()
		return f.remote.Write(ctx, offset, data, stable)
	}, nil)
}

func (f *file) WriteAndSet(ctx context.Context, offset uint64, data buf.Span, change nfs.SetAttr) (nfs.WriteResult, bool, error) {
	if err := f.admitData(ctx, data); err != nil {
		return nfs.WriteResult{}, false, err
	}
	return unpaired(start(ctx, f.ops, object(f.handle), func(ctx context.Context) (pair[nfs.WriteResult, bool], error) {
		defer data.Release()
		return paired(f.remote.WriteAndSet(ctx, offset, data, change))
	}, nil))
}

// admitData admits a write, and takes a reference to its data, which may outlast the caller.
func (f *file) admitData(ctx context.Context, data buf.Span) error {
	err := f.ops.admit(ctx, object(f.handle))
	if err == nil {
		data.Retain()
	}
	return err
}

func (f *file) Commit(ctx context.Context) (nfs.Verifier, nfs.Update, error) {
	if err := f.await(ctx); err != nil {
		return 0, nfs.Update{}, err
	}
	return f.remote.Commit(ctx)
}

func (f *file) change(ctx context.Context, call func(context.Context) (nfs.Update, error)) (nfs.Update, error) {
	return run(ctx, f.ops, object(f.handle), call)
}

func (f *file) SetAttr(ctx context.Context, change nfs.SetAttr) (nfs.Update, error) {
	return f.change(ctx, func(ctx context.Context) (nfs.Update, error) { return f.remote.SetAttr(ctx, change) })
}

// Lock is not run on. Each version gives back a lock that is granted too late, before it takes or tests another.
func (f *file) Lock(ctx context.Context, lock nfs.Lock) error {
	if err := f.await(ctx); err != nil {
		return err
	}
	return f.remote.Lock(ctx, lock)
}

func (f *file) Unlock(ctx context.Context, owner nfs.LockOwner, span nfs.Range) error {
	_, err := f.change(ctx, func(ctx context.Context) (nfs.Update, error) { return nfs.Update{}, f.remote.Unlock(ctx, owner, span) })
	return err
}

func (f *file) TestLock(ctx context.Context, lock nfs.Lock) (*nfs.Lock, error) {
	if err := f.await(ctx); err != nil {
		return nil, err
	}
	return f.remote.TestLock(ctx, lock)
}

func (f *file) Seek(ctx context.Context, offset uint64, hole bool) (uint64, error) {
	if err := f.await(ctx); err != nil {
		return 0, err
	}
	return f.remote.Seek(ctx, offset, hole)
}

func (f *file) Allocate(ctx context.Context, offset, length uint64) (nfs.Update, error) {
	return f.change(ctx, func(ctx context.Context) (nfs.Update, error) { return f.remote.Allocate(ctx, offset, length) })
}

func (f *file) Deallocate(ctx context.Context, offset, length uint64) (nfs.Update, error) {
	return f.change(ctx, func(ctx context.Context) (nfs.Update, error) { return f.remote.Deallocate(ctx, offset, length) })
}

// CopyFrom holds up the source too, or a later write to that would end up in the copy.
func (f *file) CopyFrom(ctx context.Context, source nfs.File, sourceOffset, offset, length uint64) (uint64, nfs.Update, error) {
	from, ours := source.(*file)
	if !ours {
		return 0, nfs.Update{}, nfs.ErrXDev
	}
	targets := []Target{{Object: f.handle}, {Object: from.handle}}
	return unpaired(run(ctx, f.ops, targets, func(ctx context.Context) (pair[uint64, nfs.Update], error) {
		return paired(f.remote.CopyFrom(ctx, from.remote, sourceOffset, offset, length))
	}))
}

// Close begins even if ctx has ended. It has no targets, so no call waits for it while it waits for the file's changes.
func (f *file) Close(ctx context.Context) error {
	earlier := f.ops.earlier(ctx)
	_, err := start(ctx, f.ops, nil, func(ctx context.Context) (struct{}, error) {
		_, _ = follow(ctx, earlier, Target{Object: f.handle}) // Once life has ended, Close still frees what is kept here.
		return struct{}{}, f.remote.Close(ctx)
	}, nil)
	return err
}
