package groups

import (
	"hash/crc64"
	"sync/atomic"

	"rdmafs/internal/nfs"
)

// table remembers the groups of objects, in 2 MiB and without a lock. A handle's hash picks a slot, which holds more
// of that hash above the group, and goes to whichever handle came last. A false match is like a group that has changed.
type table [1 << 18]atomic.Uint64

func (t *table) slot(object nfs.Handle) (slot *atomic.Uint64, tag uint64) {
	hash := crc64.Checksum([]byte(object), crc64.MakeTable(crc64.ECMA))
	return &t[hash%uint64(len(t))], hash>>32 | 1 // No tag is that of an empty slot.
}

func (t *table) set(object nfs.Handle, group uint32) {
	slot, tag := t.slot(object)
	slot.Store(tag<<32 | uint64(group))
}

func (t *table) get(object nfs.Handle) (group uint32, known bool) {
	slot, tag := t.slot(object)
	value := slot.Load()
	return uint32(value), value>>32 == tag
}
