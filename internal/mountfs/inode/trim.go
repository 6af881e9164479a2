package inode

import (
	"rdmafs/internal/sys/memory"
	"rdmafs/internal/vfs"
)

const (
	mostKept = 250_000
	// inodeCost allows for an inode, its name and what the collector has yet to free.
	inodeCost = 2 << 10
	// trimsPerKept is how often the inodes are gone through while as many are made as are kept.
	trimsPerKept = 16
)

// keptInodes is how many of the latest inodes the kernel may keep without being asked to give them up.
// It forgets them by itself only when the whole machine is short of memory.
func keptInodes() uint64 {
	return uint64(min(max(memory.RoomForMount()/memory.HeapShare/inodeCost, 1<<10), mostKept))
}

// NoteOpen counts as making the inode anew, so that it is among the last to be forgotten.
func (m *Mount) NoteOpen(n *Inode) {
	n.used.Store(m.table.lastID.Load())
	n.EverOpened.Store(true)
}

// trimAfter has the kernel forget the inodes that newer ones have pushed out of the latest.
func (m *Mount) trimAfter(made vfs.NodeID) {
	t := &m.table
	if uint64(made)%(t.kept/trimsPerKept) != 0 || uint64(m.Counters.Inodes.Load()) <= t.kept || t.trimming.Swap(true) {
		return
	}
	m.Workers.Go(func() {
		defer t.trimming.Store(false)
		oldest := t.lastID.Load() - t.kept
		for n := range t.byID.Values() {
			if n.ID != vfs.Root && n.used.Load() <= oldest {
				m.evict(n)
			}
		}
	})
}

func (m *Mount) evict(n *Inode) {
	if n.Dir != nil {
		if n.Dir.Size() == 0 {
			m.Kernel.Evict(n.ID, vfs.Name{})
		}
	} else if n.Content() == nil {
		for _, l := range n.Names.All() {
			m.Kernel.Evict(n.ID, vfs.Name{Dir: ParentOf(l).ID, Name: l.Name})
		}
	}
}
