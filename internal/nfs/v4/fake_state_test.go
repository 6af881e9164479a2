package nfs4_test

import (
	"cmp"
	"encoding/binary"
	"io"
	"math"
	"slices"
	"strings"
	"testing/synctest"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/lockset"
)

type stateKind string

const (
	openState       stateKind = "open"
	lockState       stateKind = "lock"
	delegationState stateKind = "delegation"
)

type serverState struct {
	id      [12]byte
	kind    stateKind
	object  *object
	owner   string
	revoked bool
	// mode and asked are an open's, parent and locks a lock owner's.
	mode   uint32
	asked  []uint32
	parent *serverState
	locks  lockset.Set
}

func claimOf(op v4.NfsArgop4) string {
	switch op := op.(type) {
	case *v4.NfsArgop4_OP_OPEN:
		return map[v4.OpenClaimType4]string{v4.CLAIM_PREVIOUS: "(reclaim)", v4.CLAIM_DELEG_CUR_FH: "(delegated)"}[op.Opopen.Claim.GetClaim()]
	case *v4.NfsArgop4_OP_LOCK:
		return map[bool]string{true: "(reclaim)"}[op.Oplock.Reclaim]
	default:
		return ""
	}
}

// holds waits for the client to be idle, and lists the kinds of state that it has.
func (s *server) holds() string {
	synctest.Wait()
	var kinds []string
	s.with(func() {
		for _, state := range s.states {
			kinds = append(kinds, string(state.kind))
		}
	})
	slices.Sort(kinds)
	return strings.Join(kinds, " ")
}

// locked returns the ranges that the client's owners hold, in order and without the owners.
func (s *server) locked() (all []nfs.Lock) {
	synctest.Wait()
	s.with(func() {
		for _, state := range s.states {
			all = append(all, state.locks...)
		}
	})
	slices.SortFunc(all, func(a, b nfs.Lock) int { return cmp.Compare(a.Range.First, b.Range.First) })
	return all
}

// find needs s.mu. An empty owner matches any.
func (s *server) find(kind stateKind, o *object, owner string) *serverState {
	for _, state := range o.states {
		if state.kind == kind && s.states[state.id] != nil && (owner == "" || state.owner == owner) && !state.revoked {
			return state
		}
	}
	return nil
}

func (s *server) revoke(kind stateKind, handle nfs.Handle) {
	s.with(func() {
		state := s.find(kind, s.objects[string(handle)], "")
		state.revoked, state.locks, s.revoked = true, nil, append(s.revoked, state)
	})
}

func (s *server) recallOf(handle nfs.Handle) v4.NfsCbArgop4 {
	recall := &v4.NfsCbArgop4_OP_CB_RECALL{Opcbrecall: v4.CbRecall4args{Fh: []byte(handle)}}
	s.with(func() { recall.Opcbrecall.Stateid.Other = s.find(delegationState, s.objects[string(handle)], "").id })
	return recall
}

func (c *compound) grant(kind stateKind, owner string) *serverState {
	state := c.find(kind, c.current, owner)
	if state == nil {
		c.serial++
		state = &serverState{kind: kind, object: c.current, owner: owner}
		binary.BigEndian.PutUint64(state.id[:], c.serial)
		c.states[state.id], c.current.states = state, append(c.current.states, state)
	}
	return state
}

func (s *serverState) stateID() *v4.Stateid4 { return &v4.Stateid4{Seqid: 1, Other: s.id} }

// on runs work on the state that id names, if that is good, and of kind unless kind is empty.
func (c *compound) on(id v4.Stateid4, kind stateKind, work func(*serverState) (io.WriterTo, v4.Nfsstat4)) (io.WriterTo, v4.Nfsstat4) {
	if id == (v4.Stateid4{Seqid: 1}) {
		id = c.opened
	}
	switch state := c.states[id.Other]; {
	case state == nil || kind != "" && (state.kind != kind || state.object != c.current):
		return nil, v4.NFS4ERR_BAD_STATEID
	case state.revoked:
		return nil, v4.NFS4ERR_ADMIN_REVOKED
	default:
		return work(state)
	}
}

// permit checks the stateid of an operation on data.
func (c *compound) permit(id v4.Stateid4, o *object, mode uint32) v4.Nfsstat4 {
	if id == (v4.Stateid4{}) {
		return c.checkGrace(false)
	}
	_, status := c.on(id, "", func(state *serverState) (io.WriterTo, v4.Nfsstat4) {
		if state.object != o || cmp.Or(state.parent, state).mode&mode == 0 {
			return nil, v4.NFS4ERR_OPENMODE
		}
		return nil, v4.NFS4_OK
	})
	return status
}

func (c *compound) checkGrace(reclaim bool) v4.Nfsstat4 {
	switch {
	case reclaim && (!c.grace || c.reclaimed):
		return v4.NFS4ERR_NO_GRACE
	case !reclaim && (c.grace || !c.reclaimed):
		return v4.NFS4ERR_GRACE
	default:
		return v4.NFS4_OK
	}
}

func (c *compound) stateOp(op v4.NfsArgop4) (io.WriterTo, v4.Nfsstat4) {
	switch op := op.(type) {
	case *v4.NfsArgop4_OP_OPEN:
		return c.open(&op.Opopen)
	case *v4.NfsArgop4_OP_OPEN_DOWNGRADE:
		return c.on(op.OpopenDowngrade.OpenStateid, openState, func(state *serverState) (io.WriterTo, v4.Nfsstat4) {
			if state.mode = op.OpopenDowngrade.ShareAccess; !slices.Contains(state.asked, state.mode) {
				c.t.Errorf("a downgrade to %d after opens for %v", state.mode, state.asked)
			}
			state.asked = []uint32{state.mode}
			return state.stateID(), v4.NFS4_OK
		})
	case *v4.NfsArgop4_OP_CLOSE:
		return c.on(op.Opclose.OpenStateid, openState, c.close)
	case *v4.NfsArgop4_OP_DELEGRETURN:
		return c.on(op.Opdelegreturn.DelegStateid, delegationState, func(state *serverState) (io.WriterTo, v4.Nfsstat4) {
			delete(c.states, state.id)
			return nil, v4.NFS4_OK
		})
	case *v4.NfsArgop4_OP_LOCK:
		return c.lock(&op.Oplock)
	case *v4.NfsArgop4_OP_LOCKT:
		return c.testLock(lockOf(op.Oplockt.Locktype, op.Oplockt.Offset, op.Oplockt.Length), string(op.Oplockt.Owner.Owner))
	case *v4.NfsArgop4_OP_LOCKU:
		return c.on(op.Oplocku.LockStateid, lockState, func(state *serverState) (io.WriterTo, v4.Nfsstat4) {
			state.locks.Cut(0, lockOf(0, op.Oplocku.Offset, op.Oplocku.Length).Range)
			return state.stateID(), v4.NFS4_OK
		})
	case *v4.NfsArgop4_OP_FREE_STATEID:
		state := c.states[op.OpfreeStateid.FsaStateid.Other]
		if state == nil || !state.revoked && (state.kind != lockState || len(state.locks) > 0) {
			c.t.Errorf("FREE_STATEID of %+v", state)
		}
		delete(c.states, op.OpfreeStateid.FsaStateid.Other)
		return nil, v4.NFS4_OK
	case *v4.NfsArgop4_OP_TEST_STATEID:
		_, status := c.on(op.OptestStateid.TsStateids[0], "", func(*serverState) (io.WriterTo, v4.Nfsstat4) { return nil, v4.NFS4_OK })
		return &v4.TestStateid4resok{TsrStatusCodes: []v4.Nfsstat4{status}}, v4.NFS4_OK
	default:
		return c.dataOp(op)
	}
}

func (c *compound) open(args *v4.Open4args) (io.WriterTo, v4.Nfsstat4) {
	result := &v4.Open4resok{Delegation: &v4.OpenDelegation4_OPEN_DELEGATE_NONE_EXT{OdWhynone: &v4.OpenNoneDelegation4_WND4_CONTENTION{}}}
	status := c.checkGrace(args.Claim.GetClaim() == v4.CLAIM_PREVIOUS)
	if args.Owner.Clientid != c.clientID {
		status = v4.NFS4ERR_STALE_CLIENTID
	}
	if claim, is := args.Claim.(*v4.OpenClaim4_CLAIM_DELEG_CUR_FH); is && status == v4.NFS4_OK {
		status = c.permit(claim.OcDelegateStateid, c.current, v4.OPEN4_SHARE_ACCESS_READ)
	}
	if claim, is := args.Claim.(*v4.OpenClaim4_CLAIM_NULL); is && status == v4.NFS4_OK {
		if result.Cinfo, status = c.create(claim.File, v4.NF4REG); status == v4.NFS4_OK {
			if args.Openhow.(*v4.Openflag4_OPEN4_CREATE).How.GetMode() == v4.EXCLUSIVE4_1 {
				c.current.mtime = verifierTime
			}
		}
	}
	if status != v4.NFS4_OK {
		return nil, status
	}
	state, mode := c.grant(openState, string(args.Owner.Owner)), args.ShareAccess&v4.OPEN4_SHARE_ACCESS_BOTH
	state.mode, state.asked, result.Stateid = state.mode|mode, append(state.asked, mode), *state.stateID()
	c.opened = result.Stateid
	if wanted := args.ShareAccess&v4.OPEN4_SHARE_ACCESS_WANT_READ_DELEG != 0; wanted || c.writeDelegations {
		delegation := c.grant(delegationState, "client")
		delegation.mode = v4.OPEN4_SHARE_ACCESS_READ
		result.Delegation = &v4.OpenDelegation4_OPEN_DELEGATE_READ{Read: v4.OpenReadDelegation4{Stateid: *delegation.stateID()}}
		if c.writeDelegations {
			result.Delegation = &v4.OpenDelegation4_OPEN_DELEGATE_WRITE{Write: v4.OpenWriteDelegation4{
				Stateid: *delegation.stateID(), SpaceLimit: &v4.NfsSpaceLimit4_NFS_LIMIT_BLOCKS{}, Permissions: v4.Nfsace4{Who: "OWNER@"},
			}}
		}
	}
	return result, v4.NFS4_OK
}

func (c *compound) close(open *serverState) (io.WriterTo, v4.Nfsstat4) {
	for _, state := range open.object.states {
		if state.parent == open && c.states[state.id] != nil {
			if delete(c.states, state.id); len(state.locks) > 0 {
				c.t.Errorf("CLOSE with the locks %v held", state.locks)
			}
		}
	}
	delete(c.states, open.id)
	return open.stateID(), v4.NFS4_OK
}

func lockOf(kind v4.NfsLockType4, offset, length uint64) nfs.Lock {
	lock := nfs.Lock{Range: nfs.Range{First: offset, Last: offset + length - 1}, Exclusive: kind == v4.WRITE_LT}
	if length == math.MaxUint64 {
		lock.Range.Last = nfs.ToEnd
	}
	return lock
}

func (c *compound) testLock(lock nfs.Lock, owner string) (io.WriterTo, v4.Nfsstat4) {
	lock.Owner = 1
	var rivals lockset.Set
	for _, state := range c.states {
		if state.object == c.current && state.owner != owner {
			rivals = append(rivals, state.locks...)
		}
	}
	if rival := rivals.Conflict(lock); rival != nil {
		denial := &v4.Lock4denied{Offset: rival.Range.First, Length: rival.Range.Last - rival.Range.First + 1, Locktype: v4.READ_LT}
		if rival.Exclusive {
			denial.Locktype = v4.WRITE_LT
		}
		return denial, v4.NFS4ERR_DENIED
	}
	return nil, v4.NFS4_OK
}

func (c *compound) lock(args *v4.Lock4args) (io.WriterTo, v4.Nfsstat4) {
	lock := lockOf(args.Locktype, args.Offset, args.Length)
	take := func(open *serverState, owner string) (io.WriterTo, v4.Nfsstat4) {
		if open.mode&uint32(args.Locktype) == 0 { // READ_LT and WRITE_LT have the numbers of the modes.
			return nil, v4.NFS4ERR_OPENMODE
		}
		if status := c.checkGrace(args.Reclaim); status != v4.NFS4_OK {
			return nil, status
		}
		if denial, status := c.testLock(lock, owner); status != v4.NFS4_OK {
			return denial, status
		}
		state := c.grant(lockState, owner)
		state.parent = open
		state.locks.Put(lock)
		return state.stateID(), v4.NFS4_OK
	}
	if first, is := args.Locker.(*v4.Locker4_TRUE); is {
		return c.on(first.OpenOwner.OpenStateid, openState, func(open *serverState) (io.WriterTo, v4.Nfsstat4) {
			return take(open, string(first.OpenOwner.LockOwner.Owner))
		})
	}
	return c.on(args.Locker.(*v4.Locker4_FALSE).LockOwner.LockStateid, lockState, func(state *serverState) (io.WriterTo, v4.Nfsstat4) {
		return take(state.parent, state.owner)
	})
}
