package nfs4server

import (
	"encoding/binary"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
)

// holder is one owner of one client, on one file. Open owners and lock owners are separate names.
type holder struct {
	client *client
	owner  string
	file   nfs.Handle
	isLock bool
}

// state is what a stateid names: an open, or the locks of one owner.
type state struct {
	holder
	id v4.Stateid4
	// open is the state itself, or for locks the open that they were taken under.
	open *state
	// access is an open's OPEN4_SHARE_ACCESS bits.
	access uint32
	// These are for a layout, which has no open, and has access only if it is writable.
	fileID   uint64
	recalled bool
}

// advance returns the stateid after a change (RFC 8881 §8.2.2).
func (s *state) advance() v4.Stateid4 {
	s.id.Seqid++
	return s.id
}

func (s *server) stateOf(who holder) *state {
	for _, state := range s.states {
		if state.holder == who {
			return state
		}
	}
	return nil
}

func (s *server) ensureState(who holder) *state {
	found := s.stateOf(who)
	if found == nil {
		s.serial++
		found = &state{holder: who}
		binary.BigEndian.PutUint64(found.id.Other[:], s.serial)
		s.states[found.id.Other] = found
	}
	return found
}

func (s *server) drop(gone *state) {
	delete(s.states, gone.id.Other)
	s.locksOn(gone.file).Cut(gone.lockOwner(), nfs.Range{Last: nfs.ToEnd})
}

// find checks a stateid of this client's. A seqid of 0 means the latest (RFC 8881 §8.2.4).
func (c *compound) find(id v4.Stateid4) (*state, error) {
	if id == (v4.Stateid4{Seqid: 1}) {
		id = c.opened
	}
	found := c.states[id.Other]
	if found == nil || found.client != c.client || id.Seqid > found.id.Seqid {
		return nil, failure(v4.NFS4ERR_BAD_STATEID)
	}
	return found, require(id.Seqid == 0 || id.Seqid == found.id.Seqid, v4.NFS4ERR_OLD_STATEID)
}

// findHere also wants it to be on the current file, and of one kind.
func (c *compound) findHere(id v4.Stateid4, isLock bool) (*state, error) {
	found, err := c.find(id)
	if err != nil {
		return nil, err
	}
	return found, require(found.file == c.current && found.isLock == isLock, v4.NFS4ERR_BAD_STATEID)
}

// permit checks the stateid of a read or a change. Any open may read (RFC 8881 §9.1.2).
func (c *compound) permit(id v4.Stateid4, file nfs.Handle, access uint32) error {
	if id == (v4.Stateid4{}) {
		return nil
	}
	found, err := c.find(id)
	if err != nil {
		return err
	}
	if found.file != file || found.open == nil {
		return failure(v4.NFS4ERR_BAD_STATEID)
	}
	return require((found.open.access|v4.OPEN4_SHARE_ACCESS_READ)&access != 0, v4.NFS4ERR_OPENMODE)
}

func (c *compound) testStateIDs(ids []v4.Stateid4) result {
	answer := &v4.TestStateid4resok{}
	for _, id := range ids {
		_, err := c.find(id)
		answer.TsrStatusCodes = append(answer.TsrStatusCodes, statusOf(err))
	}
	return answer
}

func (c *compound) freeStateID(id v4.Stateid4) error {
	found, err := c.find(id)
	if err != nil {
		return err
	}
	if !found.isLock || c.holdsLocks(found) {
		return failure(v4.NFS4ERR_LOCKS_HELD)
	}
	c.drop(found)
	return nil
}
