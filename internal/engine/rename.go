package engine

import (
	"context"
	"syscall"

	"rdmafs/internal/nfs"
)

// Rename is rename(2). It finds by itself the errors that the server would not tell apart (RFC 8881 §18.26.3).
func Rename(ctx context.Context, ops nfs.Ops, from, to *Place) error {
	movesDir := from.Attr.Type == nfs.Directory
	switch {
	case from.Name.Dir == "" || to.Name.Dir == "":
		return syscall.EINVAL
	case !movesDir && to.Attr.Type == nfs.Directory:
		return syscall.EISDIR
	case !movesDir && to.Slashed, movesDir && to.Exists() && to.Attr.Type != nfs.Directory:
		return syscall.ENOTDIR
	}
	_, _, err := ops.Rename(ctx, nil, from.Name, to.Name)
	return err
}
