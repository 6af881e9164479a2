package inode

import (
	"math"
	"sync/atomic"
	"syscall"

	"rdmafs/internal/mountfs/attr"
	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/shard"
	"rdmafs/internal/vfs"
)

// pinnedForGood is a reference count that Forget cannot exhaust.
const pinnedForGood = math.MaxInt64 / 2

// table finds the inodes that have references. One that has lost its last never gets another.
type table struct {
	byID     shard.Map[vfs.NodeID, *Inode]
	byHandle shard.Map[nfs.Handle, *Inode]
	lastID   atomic.Uint64
	// forgotChanged is when an inode that this mount had changed was last forgotten.
	forgotChanged moment.Latest

	// kept is how many inodes the kernel may hold, and trimming says that the rest are being looked for.
	kept     uint64
	trimming atomic.Bool
}

// Get fails with ESTALE if the inode has been forgotten.
func (m *Mount) Get(id vfs.NodeID) (*Inode, error) {
	if n := m.table.byID.Get(id); n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

// Intern returns, with a new reference, the inode of an entry that a call sent at the given moment brought.
func (m *Mount) Intern(entry nfs.Entry, sent moment.Moment) *Inode {
	t := &m.table
	for {
		old, isSame := t.byHandle.Get(entry.Handle), false
		if old != nil {
			old.With(func(s *attr.State) { isSame = s.Describes(&entry.Attr) })
		}
		if isSame && old.TryReference() {
			old.Merge(attr.Reply{Update: nfs.Update{After: &entry.Attr}, Sent: sent}, func(s *attr.State) { s.NoteName(&entry.Attr) })
			return old
		}
		// These attributes may predate a change of ours that went with the object's last inode.
		doubted := t.forgotChanged.Get()
		if isSame {
			doubted = m.Clock.Stamp()
		}
		n := m.newInode(&entry, sent, doubted)
		t.byID.Put(n.ID, n)
		if t.byHandle.Replace(n.Handle, old, n) {
			m.Counters.Inodes.Inc()
			m.trimAfter(n.ID)
			return n
		}
		t.byID.Delete(n.ID)
	}
}

// newInode returns an inode with one reference.
func (m *Mount) newInode(entry *nfs.Entry, sent, doubted moment.Moment) *Inode {
	n := &Inode{
		Mount: m, ID: vfs.NodeID(m.table.lastID.Add(1)), Handle: entry.Handle, Number: m.NumberOf(&entry.Attr), Kind: entry.Attr.Type,
		state: attr.New(&entry.Attr, sent, doubted, m.Clock.Now(), m.lifetimeOf(entry.Attr.Type).Min),
	}
	n.mu.Guards, n.Names.Object = (*checker)(n), n
	n.Kernel.Init(&m.Kernel, n.ID)
	n.references.Store(1)
	n.used.Store(uint64(n.ID))
	if n.Kind == nfs.Directory {
		n.Dir = &Directory{}
		n.Dir.Init(&n.Names, &m.Clock)
	}
	return n
}

// Forget gives back the references of count entries.
func (m *Mount) Forget(id vfs.NodeID, count uint64) {
	if n := m.table.byID.Get(id); n != nil {
		n.Release(int64(count))
	}
}

// TryReference takes a reference, unless the last has gone.
func (n *Inode) TryReference() bool { return AddUnlessZero(&n.references) }

// AddUnlessZero adds one to a count of references, unless the last has gone.
func AddUnlessZero(references *atomic.Int64) bool {
	for count := references.Load(); count > 0; count = references.Load() {
		if references.CompareAndSwap(count, count+1) {
			return true
		}
	}
	return false
}

// Release ends the inode with its last reference. The caller holds no mutex of an inode or a directory.
func (n *Inode) Release(count int64) {
	if left := n.references.Add(-count); left > 0 || left+count <= 0 {
		return
	}
	t := &n.Mount.table
	n.With(func(s *attr.State) { t.forgotChanged.Raise(s.LastChangedHere()) })
	t.byID.Delete(n.ID)
	t.byHandle.Replace(n.Handle, n, nil)
	n.Names.End()
	if n.Dir != nil {
		n.Dir.UnbindAll()
	}
	n.Mount.Counters.Inodes.Add(-1)
}
