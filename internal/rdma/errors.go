package rdma

import (
	"errors"
	"fmt"
)

// Every error from a provider wraps one of these, or the error of a context or
// of Abort, and adds the detail and the fix.
var (
	ErrNoLibrary    = errors.New("no RDMA library")
	ErrNoDevice     = errors.New("no RDMA device")
	ErrNoListener   = errors.New("no RDMA listener")
	ErrRejected     = errors.New("RDMA connection rejected")
	ErrUnreachable  = errors.New("unreachable over RDMA")
	ErrTimedOut     = errors.New("RDMA connection timed out")
	ErrLost         = errors.New("RDMA connection lost")
	ErrLockedMemory = errors.New("out of locked memory")
	ErrProtection   = errors.New("RDMA protection fault")
	// ErrNotAccepted is an ErrTimedOut after the peer's machine has answered, so its server may only be busy.
	ErrNotAccepted = fmt.Errorf("%w", ErrTimedOut)
	// ErrClosed is the result of using a connection or listener after Close.
	ErrClosed = errors.New("RDMA endpoint closed")
)
