package nfs4

import (
	"context"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
)

// notAFile is what Create opens when the name belongs to something other than a regular file. It can only be closed.
type notAFile struct{}

func (notAFile) Close(context.Context) error { return nil }

func (notAFile) Read(context.Context, uint64, buf.Span) (nfs.ReadResult, error) {
	return nfs.ReadResult{}, nfs.ErrWrongType
}

func (notAFile) Write(context.Context, uint64, buf.Span, bool) (nfs.WriteResult, error) {
	return nfs.WriteResult{}, nfs.ErrWrongType
}

func (notAFile) WriteAndSet(context.Context, uint64, buf.Span, nfs.SetAttr) (nfs.WriteResult, bool, error) {
	return nfs.WriteResult{}, false, nfs.ErrWrongType
}

func (notAFile) Commit(context.Context) (nfs.Verifier, nfs.Update, error) {
	return 0, nfs.Update{}, nfs.ErrWrongType
}

func (notAFile) SetAttr(context.Context, nfs.SetAttr) (nfs.Update, error) {
	return nfs.Update{}, nfs.ErrWrongType
}

func (notAFile) Lock(context.Context, nfs.Lock) error { return nfs.ErrWrongType }

func (notAFile) Unlock(context.Context, nfs.LockOwner, nfs.Range) error { return nfs.ErrWrongType }

func (notAFile) TestLock(context.Context, nfs.Lock) (*nfs.Lock, error) { return nil, nfs.ErrWrongType }

func (notAFile) Seek(context.Context, uint64, bool) (uint64, error) { return 0, nfs.ErrWrongType }

func (notAFile) Allocate(context.Context, uint64, uint64) (nfs.Update, error) {
	return nfs.Update{}, nfs.ErrWrongType
}

func (notAFile) Deallocate(context.Context, uint64, uint64) (nfs.Update, error) {
	return nfs.Update{}, nfs.ErrWrongType
}

func (notAFile) CopyFrom(context.Context, nfs.File, uint64, uint64, uint64) (uint64, nfs.Update, error) {
	return 0, nfs.Update{}, nfs.ErrWrongType
}
