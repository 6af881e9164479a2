// Package wire encodes the compounds of NFS 4.1 and 4.2 (RFC 8881, 7862, 8276) and decodes their results.
// Each operation is one method of Compound, which is told where the results should go.
package wire

import (
	"fmt"

	"rdmafs/internal/rpc"
)

// Program is NFS.
const Program rpc.Program = 100003

// Version is its major version.
const Version = 4

const compoundProcedure = 1

// Op is an operation's number.
type Op uint32

// The operations that this client sends.
const (
	OpAccess            Op = 3
	OpClose             Op = 4
	OpCommit            Op = 5
	OpCreate            Op = 6
	OpDelegReturn       Op = 8
	OpGetAttr           Op = 9
	OpGetFH             Op = 10
	OpLink              Op = 11
	OpLock              Op = 12
	OpLockT             Op = 13
	OpLockU             Op = 14
	OpLookup            Op = 15
	OpNVerify           Op = 17
	OpOpen              Op = 18
	OpOpenDowngrade     Op = 21
	OpPutFH             Op = 22
	OpPutRootFH         Op = 24
	OpRead              Op = 25
	OpReadDir           Op = 26
	OpReadLink          Op = 27
	OpRemove            Op = 28
	OpRename            Op = 29
	OpSaveFH            Op = 32
	OpSecInfo           Op = 33
	OpSetAttr           Op = 34
	OpVerify            Op = 37
	OpWrite             Op = 38
	OpBindConnToSession Op = 41
	OpExchangeID        Op = 42
	OpCreateSession     Op = 43
	OpDestroySession    Op = 44
	OpFreeStateID       Op = 45
	OpGetDeviceInfo     Op = 47
	OpLayoutCommit      Op = 49
	OpLayoutGet         Op = 50
	OpLayoutReturn      Op = 51
	OpSecInfoNoName     Op = 52
	OpSequence          Op = 53
	OpTestStateID       Op = 55
	OpDestroyClientID   Op = 57
	OpReclaimComplete   Op = 58
	OpAllocate          Op = 59
	OpCopy              Op = 60
	OpDeallocate        Op = 62
	OpSeek              Op = 69
	OpGetXattr          Op = 72
	OpSetXattr          Op = 73
	OpListXattrs        Op = 74
	OpRemoveXattr       Op = 75

	// opIllegal stands in a result for an operation that its receiver has never heard of.
	opIllegal Op = 10044
)

// Ops is greater than any operation that this client sends.
const Ops = OpRemoveXattr + 1

var opNames = [Ops]string{
	OpAccess: "ACCESS", OpClose: "CLOSE", OpCommit: "COMMIT", OpCreate: "CREATE",
	OpDelegReturn: "DELEGRETURN", OpGetAttr: "GETATTR", OpGetFH: "GETFH", OpLink: "LINK",
	OpLock: "LOCK", OpLockT: "LOCKT", OpLockU: "LOCKU", OpLookup: "LOOKUP",
	OpNVerify: "NVERIFY", OpOpen: "OPEN", OpOpenDowngrade: "OPEN_DOWNGRADE", OpPutFH: "PUTFH",
	OpPutRootFH: "PUTROOTFH", OpRead: "READ", OpReadDir: "READDIR", OpReadLink: "READLINK",
	OpRemove: "REMOVE", OpRename: "RENAME", OpSaveFH: "SAVEFH", OpSecInfo: "SECINFO",
	OpSetAttr: "SETATTR", OpVerify: "VERIFY", OpWrite: "WRITE", OpBindConnToSession: "BIND_CONN_TO_SESSION",
	OpExchangeID: "EXCHANGE_ID", OpCreateSession: "CREATE_SESSION", OpDestroySession: "DESTROY_SESSION", OpFreeStateID: "FREE_STATEID",
	OpSecInfoNoName: "SECINFO_NO_NAME", OpSequence: "SEQUENCE", OpTestStateID: "TEST_STATEID", OpDestroyClientID: "DESTROY_CLIENTID",
	OpReclaimComplete: "RECLAIM_COMPLETE", OpAllocate: "ALLOCATE", OpCopy: "COPY", OpDeallocate: "DEALLOCATE",
	OpSeek: "SEEK", OpGetXattr: "GETXATTR", OpSetXattr: "SETXATTR", OpListXattrs: "LISTXATTRS",
	OpRemoveXattr: "REMOVEXATTR", OpGetDeviceInfo: "GETDEVICEINFO", OpLayoutCommit: "LAYOUTCOMMIT", OpLayoutGet: "LAYOUTGET",
	OpLayoutReturn: "LAYOUTRETURN",
}

func (op Op) String() string {
	if op < Ops && opNames[op] != "" {
		return opNames[op]
	}
	return fmt.Sprintf("operation %d", uint32(op))
}
