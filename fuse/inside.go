package fuse

import (
	"rdmafs/internal/handoff"
	"rdmafs/internal/mounts"
	"rdmafs/internal/stats"
)

type sealed = handoff.Sealed[inside]

// inside is what the daemon may ask of a Server beyond its API.
type inside struct{ server *Server }

// Mount returns where the filesystem is mounted. For a descriptor, it has no Device until the mount has been found.
func (i inside) Mount() mounts.Mount {
	if handed := i.server.raw.handed; handed != nil {
		return handed.mount()
	}
	return i.server.mount
}

// StayInTree has Unmount leave the mount in place, where it fails every request.
// A program that goes on writing then gets an error, and not the directory beneath.
func (i inside) StayInTree() { i.server.stays.Store(true) }

// Busiest returns the processes and files that have taken most of the mount's time.
func (i inside) Busiest() stats.Busiest { return i.server.raw.busy.Report() }
