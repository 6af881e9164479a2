package fuse

import (
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// changes reports whether the kernel would have refused a request on a read-only mount, which it cannot
// where another program has mounted. Those that need a file open for writing cannot arise.
func changes(op opcode, request []byte) bool {
	switch op {
	case opOpen:
		return decode[gofuse.OpenIn](request).Flags&(syscall.O_ACCMODE|syscall.O_TRUNC) != 0
	case opAccess:
		return decode[gofuse.AccessIn](request).Mask&unix.W_OK != 0
	case opSetAttr, opSymlink, opMknod, opMkdir, opUnlink, opRmdir, opRename, opRename2, opLink,
		opSetXattr, opRemoveXattr, opCreate, opTemporaryFile:
		return true
	default:
		return false
	}
}
