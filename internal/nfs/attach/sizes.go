package attach

import (
	"cmp"
	"math/bits"

	"rdmafs/internal/nfs"
)

const (
	// EnoughLockedMemory is the usual limit, under which verbs runs at full size.
	EnoughLockedMemory = 8 << 20
	// RaiseLockedMemory is the fix for less.
	RaiseLockedMemory = "raise `ulimit -l` to 8192 or more (memlock in limits.conf, LimitMEMLOCK in systemd)"

	// envelope is room for what surrounds the data of a call and its reply.
	envelope = 16 << 10
)

// fitTransfers lowers rsize and wsize to what the connection can expose for one call.
func (t *Target) fitTransfers(export *Export) {
	room := export.client.Info().MaxMessage - envelope
	if room >= nfs.MaxTransfer {
		return
	}
	most := 1 << (bits.Len(uint(max(room, 4<<10))) - 1)
	t.Settings.ReadSize = min(cmp.Or(t.Settings.ReadSize, most), most)
	t.Settings.WriteSize = min(cmp.Or(t.Settings.WriteSize, most), most)
	t.Log.Warnf("locked memory limits each transfer to %d KiB: %s", most>>10, RaiseLockedMemory)
}
