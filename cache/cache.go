// Package cache caches an NFS export for a mount, with close-to-open consistency. It keeps attributes, names and
// listings, reads ahead, writes behind, and takes locks.
//
// A program makes an [FS] from a client in order to mount it with package fuse. When it has
// finished, it unmounts, closes the FS and closes the client, in that order.
package cache

import (
	"context"
	"errors"
	"sync"

	"rdmafs/internal/export"
	"rdmafs/internal/handoff"
	"rdmafs/internal/mountfs"
	"rdmafs/internal/vfs"
	"rdmafs/nfsclient"
)

// ErrDataLost is wrapped by the error of a Close that could not write everything.
var ErrDataLost = mountfs.ErrDataLost

type volume = handoff.Sealed[vfs.Volume]

// FS is an export with a cache in front of it.
type FS struct {
	volume
	closing sync.Once
	outcome error
}

// New returns the filesystem of a client's export. It obeys the options that the client was dialled with.
//
// The cache must see every change that its client makes, so it takes the client for itself: one that has
// been used is refused, and only Close works on it afterwards.
func New(client *nfsclient.Client) (*FS, error) {
	attached := handoff.Open(client)
	if !attached.Claim(export.ForCache) {
		return nil, errors.New("the client has been used, and a cache needs one to itself: dial another")
	}
	opened, err := mountfs.Open(attached)
	if err != nil {
		return nil, err
	}
	return &FS{volume: handoff.Seal(opened)}, nil
}

// Sync returns when everything written so far, through shared mappings too, is safe on the server
// or has failed. A failure goes to the program that wrote, or else to Close. Sync fails only if ctx ends.
func (fs *FS) Sync(ctx context.Context) error { return handoff.Open(fs).Sync(ctx) }

// Close closes the files that are still open and waits for their data to reach the server. If ctx
// ends first it drops the data. The error wraps [ErrDataLost] and names the files that lost any
// without a program being told. The filesystem must not be mounted. A second Close repeats the outcome.
func (fs *FS) Close(ctx context.Context) error {
	fs.closing.Do(func() { fs.outcome = handoff.Open(fs).Close(ctx) })
	return fs.outcome
}
