package nfs

import (
	"context"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// OpenToExecute is the flag with which Linux opens a file to execute it.
const OpenToExecute = 0x20

// OpenModeOf returns what the flags of open(2) open a file for, and the rights, of R_OK, W_OK and X_OK, that this takes.
func OpenModeOf(flags int) (mode OpenMode, mask uint32) {
	switch flags & syscall.O_ACCMODE {
	case syscall.O_RDONLY:
		mode, mask = OpenRead, unix.R_OK
	case syscall.O_WRONLY:
		mode, mask = OpenWrite, unix.W_OK
	default:
		mode, mask = OpenRead|OpenWrite, unix.R_OK|unix.W_OK
	}
	if flags&OpenToExecute != 0 {
		mask = unix.X_OK
	}
	if flags&syscall.O_TRUNC != 0 {
		mode, mask = mode|OpenWrite, mask|unix.W_OK
	}
	return mode, mask
}

// Permit returns EACCES unless the rights allow what mask, of R_OK, W_OK and X_OK, asks.
func (a Access) Permit(kind FileType, mask uint32) error {
	execute := AccessExecute
	if kind == Directory {
		execute = AccessLookup
	}
	if mask&unix.R_OK != 0 && a&AccessRead == 0 ||
		mask&unix.W_OK != 0 && a&(AccessModify|AccessExtend) == 0 ||
		mask&unix.X_OK != 0 && a&execute == 0 {
		return syscall.EACCES
	}
	return nil
}

// PermitFile is Permit for a file that is about to be used. The rights do not say
// why writing is refused, but a read-only export refuses even an empty change.
func PermitFile(ctx context.Context, ops Ops, who *Identity, file Handle, rights Access, mask uint32) error {
	if rights.Permit(Regular, mask&unix.W_OK) != nil {
		if _, err := ops.SetAttr(ctx, who, file, SetAttr{}); errors.Is(err, syscall.EROFS) {
			return err
		}
	}
	return rights.Permit(Regular, mask)
}
