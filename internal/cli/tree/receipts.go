package tree

import (
	"fmt"
	"hash/maphash"
	"sync"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

var errNotCopied = fmt.Errorf("it was written or made while the rest was copied, and is kept: %w", syscall.EBUSY)

// Receipts lets a move remove only what its copy has taken. Each is a hash, so that millions take little memory.
type Receipts struct {
	mu     sync.Mutex
	hashes map[uint64]struct{}
}

var receiptSeed = maphash.MakeSeed()

// receipt is a name, and the version of the object that it stood for.
type receipt struct {
	parentID     uint64
	name         string
	fsid         nfs.FSID
	fileID, size uint64
	mode         nfs.Mode
	mtime, ctime nfs.Time
}

// receiptFor leaves out what the move itself changes by removing names: a directory's times, and the ctime of a file that has several.
func receiptFor(n *engine.Node, hasOneName bool) uint64 {
	r := receipt{fsid: n.Attr.FSID, fileID: n.Attr.FileID}
	if n.Parent != nil {
		r.parentID, r.name = n.Parent.Attr.FileID, n.Name
	}
	if n.Attr.Type != nfs.Directory {
		r.size, r.mode, r.mtime = n.Attr.Size, n.Attr.Mode, n.Attr.Mtime
		if hasOneName {
			r.ctime = n.Attr.Ctime
		}
	}
	return maphash.Comparable(receiptSeed, r)
}

func (r *Receipts) add(n *engine.Node) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hashes == nil {
		r.hashes = map[uint64]struct{}{}
	}
	r.hashes[receiptFor(n, n.Attr.Links <= 1)] = struct{}{}
}

func (r *Receipts) has(n *engine.Node) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, hadOneName := r.hashes[receiptFor(n, true)]
	_, hadSeveral := r.hashes[receiptFor(n, false)]
	return hadOneName || hadSeveral
}
