package nfs4server

import (
	"encoding/binary"
	"math"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/lockset"
)

// lockOwner is the state's serial number. No state has 0.
func (s *state) lockOwner() nfs.LockOwner {
	if s == nil {
		return 0
	}
	return nfs.LockOwner(binary.BigEndian.Uint64(s.id.Other[:]))
}

func (s *server) locksOn(file nfs.Handle) *lockset.Set {
	if s.locks[file] == nil {
		s.locks[file] = &lockset.Set{}
	}
	return s.locks[file]
}

func (s *server) holdsLocks(held *state) bool { return s.locksOn(held.file).Holds(held.lockOwner()) }

func (c *compound) lockHolder(owner v4.StateOwner4) holder {
	return holder{client: c.client, owner: string(owner.Owner), file: c.current, isLock: true}
}

// decodeLock takes a length of all ones to reach the end of any file (RFC 8881 §18.10.3).
func decodeLock(kind v4.NfsLockType4, offset, length uint64) (nfs.Lock, error) {
	lock := nfs.Lock{Range: nfs.Range{First: offset, Last: nfs.ToEnd}, Exclusive: kind == v4.WRITE_LT || kind == v4.WRITEW_LT}
	if length != math.MaxUint64 {
		lock.Range.Last = offset + length - 1
	}
	return lock, require(length > 0 && offset <= lock.Range.Last && lock.Range.Last <= nfs.ToEnd, v4.NFS4ERR_INVAL)
}

// denial describes the lock that is in the way, if one is.
func (c *compound) denial(wanted nfs.Lock) (result, error) {
	other := c.locksOn(c.current).Conflict(wanted)
	if other == nil {
		return nil, nil
	}
	var id [12]byte
	binary.BigEndian.PutUint64(id[:], uint64(other.Owner))
	denied := &v4.Lock4denied{
		Offset: other.Range.First, Length: other.Range.Last - other.Range.First + 1, Locktype: v4.READ_LT,
		Owner: v4.StateOwner4{Clientid: c.states[id].client.id, Owner: []byte(c.states[id].owner)},
	}
	if other.Range.Last == nfs.ToEnd {
		denied.Length = math.MaxUint64
	}
	if other.Exclusive {
		denied.Locktype = v4.WRITE_LT
	}
	return denied, failure(v4.NFS4ERR_DENIED)
}

// locker returns who asks for a lock, and under which open.
func (c *compound) locker(locker v4.Locker4) (holder, *state, error) {
	if first, ok := locker.(*v4.Locker4_TRUE); ok {
		opened, err := c.findHere(first.OpenOwner.OpenStateid, false)
		return c.lockHolder(first.OpenOwner.LockOwner), opened, err
	}
	held, err := c.findHere(locker.(*v4.Locker4_FALSE).LockOwner.LockStateid, true)
	if err != nil {
		return holder{}, nil, err
	}
	return held.holder, held.open, nil
}

func (c *compound) lock(args *v4.Lock4args) (result, error) {
	wanted, err := decodeLock(args.Locktype, args.Offset, args.Length)
	if err != nil {
		return nil, err
	}
	who, opened, err := c.locker(args.Locker)
	switch {
	case err != nil:
		return nil, err
	case args.Reclaim:
		return nil, failure(v4.NFS4ERR_NO_GRACE)
	case wanted.Exclusive && opened.access&v4.OPEN4_SHARE_ACCESS_WRITE == 0, !wanted.Exclusive && opened.access&v4.OPEN4_SHARE_ACCESS_READ == 0:
		return nil, failure(v4.NFS4ERR_OPENMODE) // As Linux's server answers.
	}
	wanted.Owner = c.stateOf(who).lockOwner()
	if denied, err := c.denial(wanted); err != nil {
		return denied, err
	}
	held := c.ensureState(who)
	held.open, wanted.Owner = opened, held.lockOwner()
	c.locksOn(c.current).Put(wanted)
	return &v4.Lock4resok{LockStateid: held.advance()}, nil
}

func (c *compound) testLock(args *v4.Lockt4args) (result, error) {
	wanted, err := decodeLock(args.Locktype, args.Offset, args.Length)
	if err != nil {
		return nil, err
	}
	wanted.Owner = c.stateOf(c.lockHolder(args.Owner)).lockOwner()
	return c.denial(wanted)
}

func (c *compound) unlock(args *v4.Locku4args) (result, error) {
	released, err := decodeLock(args.Locktype, args.Offset, args.Length)
	if err != nil {
		return nil, err
	}
	held, err := c.findHere(args.LockStateid, true)
	if err != nil {
		return nil, err
	}
	c.locksOn(c.current).Cut(held.lockOwner(), released.Range)
	return new(held.advance()), nil
}
