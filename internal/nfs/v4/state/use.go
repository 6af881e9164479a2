package state

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"syscall"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/session"
	"rdmafs/internal/nfs/v4/wire"
)

// ErrLockLost is the result of I/O through a File whose lock the server has taken away.
var ErrLockLost = fmt.Errorf("%w: the server has taken away a lock on the file", syscall.EIO)

// Use is a file that a compound reads or writes. The zero value is no file, and gets the anonymous stateid.
type Use struct {
	File *File
	Mode nfs.OpenMode
}

// IDs has the stateid for each Use of a compound.
type IDs [2]wire.StateID

func stateIDsFor(uses []Use) (ids IDs, err error) {
	for i, use := range uses {
		if use.File != nil {
			choice := use.File.choice(use.Mode)
			ids[i], err = choice.id, cmp.Or(err, choice.err)
		}
	}
	return ids, err
}

// StateID returns the stateid for I/O in one mode. It is the anonymous one if the server does not have the file open for that.
func (f *File) StateID(mode nfs.OpenMode) (wire.StateID, error) {
	c := f.choice(mode)
	return c.id, c.err
}

// choice is the result of stateIDLocked, which holds for as long as the file's version is the same.
type choice struct {
	version uint64
	id      wire.StateID
	err     error
}

// choice takes the table's lock only if the state of this very file has changed since it was last called.
func (f *File) choice(mode nfs.OpenMode) *choice {
	kept := &f.choices[mode-nfs.OpenRead]
	if c := kept.Load(); c != nil && c.version == f.file.version.Load() {
		return c
	}
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	c := &choice{version: f.file.version.Load()}
	c.id, c.err = f.stateIDLocked(mode)
	kept.Store(c)
	return c
}

// stateIDLocked prefers a delegation, then a lock, then the open (RFC 8881 §8.2.5): only under a lock's stateid can the server
// refuse I/O once it has revoked the lock. Last comes the anonymous one, under which it checks the caller's rights at each call.
func (f *File) stateIDLocked(mode nfs.OpenMode) (wire.StateID, error) {
	id := f.open.id
	for _, h := range f.file.locks {
		switch {
		case !slices.Contains(h.through, f):
		case h.lost:
			return wire.StateID{}, ErrLockLost
		case h.open == f.open && !h.id.IsZero(): // I/O does not say whose it is, so any owner's will do.
			id = h.id
		}
	}
	switch d := f.file.delegation; {
	case d != nil && d.kept() && mode == nfs.OpenRead:
		return d.id, nil
	case f.mode&f.open.granted&mode == mode: // What is granted for other Files may be on its way out.
		return id, nil
	default:
		return wire.StateID{}, nil
	}
}

// Do runs a compound that names the stateids of up to two uses. It has build make a new one for each attempt.
func (t *Table) Do(ctx context.Context, build func(IDs) *wire.Compound, uses ...Use) error {
	audits := 0
	return t.session.Run(ctx, func(gen *session.Generation) error {
		ids, err := stateIDsFor(uses)
		if err != nil {
			return err
		}
		c := build(ids)
		if err = t.callWithClose(ctx, gen, c); err == nil {
			c.Recycle()
			return nil
		} else if !refusedState(err) {
			return err
		}
		if now, _ := stateIDsFor(uses); now != ids { // As when a delegation has been returned meanwhile.
			return session.ErrRepeat
		}
		if audits++; audits <= maxAudits {
			return gen.RequestAudit()
		}
		return err
	})
}
