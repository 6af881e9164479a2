package state

import (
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

// Grounds hands out the stateids for one compound.
type Grounds struct {
	uses [2]use
	used int
	err  error
}

type use struct {
	file *File
	mode nfs.OpenMode
	id   wire.StateID
}

// For returns the stateid with which to read or write a file. One compound may have two.
func (g *Grounds) For(f *File, mode nfs.OpenMode) wire.StateID {
	id, err := f.stateID(mode)
	if err != nil {
		g.err = err
	}
	g.uses[g.used] = use{f, mode, id}
	g.used++
	return id
}

// outdated reports whether a stateid has been replaced, as a delegation's is when that is returned.
func (g *Grounds) outdated() bool {
	return slices.ContainsFunc(g.uses[:g.used], func(u use) bool {
		id, _ := u.file.stateID(u.mode)
		return id != u.id
	})
}

// stateID prefers a delegation, then a lock, then the open (RFC 8881 §8.2.5): only under a lock's stateid can the server
// refuse I/O once it has revoked the lock. Last comes the anonymous one, under which it checks the caller's rights at each call.
func (f *File) stateID(mode nfs.OpenMode) (wire.StateID, error) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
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

// Use runs a compound that names stateids. It has build make a new one whenever they may have changed.
func (t *Table) Use(ctx context.Context, build func(*Grounds) *wire.Compound) error {
	doubts := 0
	return t.session.Run(ctx, func(era *session.Era) error {
		for {
			var grounds Grounds
			c := build(&grounds)
			if grounds.err != nil {
				return grounds.err
			}
			switch err := era.Call(ctx, c, nil); {
			case !refusedState(err):
				return err
			case grounds.outdated():
			case doubts < maxDoubts:
				doubts++
				return era.Doubt()
			default:
				return err
			}
		}
	})
}
