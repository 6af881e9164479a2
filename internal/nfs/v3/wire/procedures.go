// Package wire holds the numbers and XDR types of NFS version 3 and MOUNT (RFC 1813) that client and server share.
package wire

import "rdmafs/internal/rpc"

// The two programs.
const (
	Program rpc.Program = 100003
	Version uint32      = 3

	MountProgram rpc.Program = 100005
	MountVersion uint32      = 3
)

// The procedures of NFS (§3.3).
var (
	Null        = nfsProcedure(0, "NULL")
	GetAttr     = nfsProcedure(1, "GETATTR")
	SetAttr     = nfsProcedure(2, "SETATTR")
	Lookup      = nfsProcedure(3, "LOOKUP")
	Access      = nfsProcedure(4, "ACCESS")
	ReadLink    = nfsProcedure(5, "READLINK")
	Read        = nfsProcedure(6, "READ")
	Write       = nfsProcedure(7, "WRITE")
	Create      = nfsProcedure(8, "CREATE")
	Mkdir       = nfsProcedure(9, "MKDIR")
	Symlink     = nfsProcedure(10, "SYMLINK")
	Mknod       = nfsProcedure(11, "MKNOD")
	Remove      = nfsProcedure(12, "REMOVE")
	Rmdir       = nfsProcedure(13, "RMDIR")
	Rename      = nfsProcedure(14, "RENAME")
	Link        = nfsProcedure(15, "LINK")
	ReadDir     = nfsProcedure(16, "READDIR")
	ReadDirPlus = nfsProcedure(17, "READDIRPLUS")
	FSStat      = nfsProcedure(18, "FSSTAT")
	FSInfo      = nfsProcedure(19, "FSINFO")
	PathConf    = nfsProcedure(20, "PATHCONF")
	Commit      = nfsProcedure(21, "COMMIT")
)

// The procedures of MOUNT (§5.2).
var (
	MountNull = mountProcedure(0, "NULL")
	Mnt       = mountProcedure(1, "MNT")
	Dump      = mountProcedure(2, "DUMP")
	Umnt      = mountProcedure(3, "UMNT")
	UmntAll   = mountProcedure(4, "UMNTALL")
	Export    = mountProcedure(5, "EXPORT")
)

func nfsProcedure(number uint32, name string) rpc.Procedure {
	return rpc.Procedure{Program: Program, Version: Version, Number: number, Name: name}
}

func mountProcedure(number uint32, name string) rpc.Procedure {
	return rpc.Procedure{Program: MountProgram, Version: MountVersion, Number: number, Name: name}
}

// Mutates reports whether running an NFS procedure twice differs from running it once.
func Mutates(procedure rpc.Procedure) bool {
	return procedure.Number == SetAttr.Number || procedure.Number >= Create.Number && procedure.Number <= Link.Number
}

// Sizes in bytes.
const (
	MaxHandle    = 64
	MaxMountPath = 1024
	// AttrSize is that of a fattr3.
	AttrSize = 84
)

// Stability is stable_how: how durable a WRITE is asked to be, or was (§3.3.7).
type Stability uint32

// The values of stable_how.
const (
	Unstable Stability = iota
	DataSync
	FileSync
)

// CreateMode is createmode3 (§3.3.8).
type CreateMode uint32

// The values of createmode3.
const (
	Unchecked CreateMode = iota
	Guarded
	Exclusive
)
