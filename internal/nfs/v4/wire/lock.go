package wire

import (
	"math"

	"rdmafs/internal/nfs"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

// The values of nfs_lock_type4.
const (
	readLock = iota + 1
	writeLock
	awaitedReadLock
	awaitedWriteLock
)

const maxDenial = 8*xdr.Unit + maxOpaque

// LockArgs says how to take a lock. Open and Owner are used only while the owner has no ID.
type LockArgs struct {
	Lock     nfs.Lock
	Reclaim  bool
	ID, Open StateID
	Owner    Owner
}

// Lock takes or converts a lock, without waiting.
func (c *Compound) Lock(args LockArgs, out *StateID) {
	e := c.mutate(OpLock, maxDenial, func(r *rpc.Reply) { *out = decodeGranted(&r.Decoder) })
	encodeKind(e, args.Lock)
	e.Bool(args.Reclaim)
	encodeRange(e, args.Lock.Range)
	if !e.Bool(args.ID.IsZero()) {
		args.ID.encode(e)
		e.Uint32(0)
		return
	}
	e.Uint32(0)
	args.Open.encode(e)
	e.Uint32(0)
	args.Owner.encode(e)
}

// LockU releases a range.
func (c *Compound) LockU(id StateID, span nfs.Range) {
	e := c.mutate(OpLockU, stateIDSize, skipStateID)
	e.Uint32(writeLock) // Any kind will do (RFC 8881 §18.12.3).
	e.Uint32(0)
	id.encode(e)
	encodeRange(e, span)
}

// LockT fails with ErrDenied if a lock stands in the way, and stores its range and kind.
func (c *Compound) LockT(lock nfs.Lock, owner Owner, conflict *nfs.Lock) {
	e := c.add(OpLockT, maxDenial, nil)
	c.steps[len(c.steps)-1].denied = func(r *rpc.Reply) {
		first, length, kind := min(r.Uint64(), nfs.ToEnd), r.Uint64(), r.Uint32()
		*conflict = nfs.Lock{
			// A length of 0 is not legal, and wraps round to mean the rest of the file, as it does in POSIX.
			Range:     nfs.Range{First: first, Last: first + min(length-1, nfs.ToEnd-first)},
			Exclusive: kind != readLock && kind != awaitedReadLock,
		}
	}
	encodeKind(e, lock)
	encodeRange(e, lock.Range)
	owner.encode(e)
}

func encodeKind(e *xdr.Encoder, lock nfs.Lock) {
	if lock.Exclusive {
		e.Uint32(writeLock)
	} else {
		e.Uint32(readLock)
	}
}

// encodeRange writes an offset and a length, which is all ones for the rest of the file (RFC 8881 §18.10.3).
func encodeRange(e *xdr.Encoder, span nfs.Range) {
	e.Uint64(span.First)
	if span.Last >= nfs.ToEnd {
		e.Uint64(math.MaxUint64)
	} else {
		e.Uint64(span.Last - span.First + 1)
	}
}
