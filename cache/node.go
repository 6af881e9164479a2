package cache

import (
	"errors"
	"math"
	"path"
	"slices"
	"syscall"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// pinnedForGood is a reference count that Forget cannot exhaust.
const pinnedForGood = math.MaxInt64 / 2

// node is one object on the server. fs.mu guards all but id, handle and kind.
type node struct {
	id     vfs.NodeID
	handle nfs.Handle
	// references counts the entries handed out, open files, and hidden files in this directory.
	references int64

	attr nfs.Attr
	// fetched is when the call that brought attr was sent, and merged when its reply was taken in.
	fetched, merged moment
	// Attributes that were asked for before doubted are not fresh.
	doubted  moment
	lifetime time.Duration

	// pagesEpoch moves on when the data may differ from the kernel's pages, which date from kernelEpoch.
	pagesEpoch, kernelEpoch uint32

	kind nfs.FileType
	// unannounced says that the kernel may hold older attributes.
	unannounced bool
	// outgrown says that the kernel may hold a smaller size, because another client has added to the file.
	outgrown bool
	// maybeRenamed says that another client changed the object since its names were looked up.
	maybeRenamed bool
	changedHere  bool
	// removedHere says that this mount removed or replaced what it took for the object's last name.
	removedHere bool
	// nameLost, if not nil, is closed when the latest removal of a hidden name is over.
	nameLost <-chan struct{}
	gate     *gate
	// promised says that attr is no older than a delegation that the server may have granted.
	promised bool
	// opened says that a program has opened the file, so that the kernel may hold its pages.
	opened bool

	rights []grant
	names  []link

	dir     *directory
	content *content
}

// link is a name that a node was found under.
type link struct {
	parent *node
	name   string
}

func (l link) onServer() nfs.Name { return nfs.Name{Dir: l.parent.handle, Name: l.name} }

// known returns what a name was last seen to stand for, or nil.
func (fs *filesystem) known(l link) *node {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return l.parent.dir.known(l.name)
}

// occupied is onServer for a name that is to be removed or moved.
func (fs *filesystem) occupied(l link) nfs.Name {
	name := l.onServer()
	if n := fs.known(l); n != nil {
		name.Was = n.handle
	}
	return name
}

func (fs *filesystem) node(id vfs.NodeID) (*node, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n := fs.nodes[id]; n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

// intern returns the node of an entry that a call sent at the given moment brought.
// The caller holds fs.mu, and takes a reference before letting go of it.
func (fs *filesystem) intern(entry nfs.Entry, sent moment) *node {
	if n := fs.byHandle[entry.Handle]; n != nil && n.is(&entry.Attr) {
		fs.merge(n, nfs.Update{After: &entry.Attr}, sent, observed)
		return n
	}
	fs.lastID++
	n := &node{id: fs.lastID, handle: entry.Handle, kind: entry.Attr.Type, attr: entry.Attr, fetched: sent, merged: sent}
	n.lifetime = fs.lifetimes(n).Min
	// These attributes may predate a change of ours that went with the object's last node.
	n.doubted = fs.forgotChanged
	if n.kind == nfs.Directory {
		n.dir = &directory{}
	}
	fs.nodes[n.id], fs.byHandle[n.handle] = n, n
	fs.counters.Inodes.Inc()
	fs.trim()
	return n
}

// is reports whether attr can be of this object. Some servers reuse handles.
func (n *node) is(attr *nfs.Attr) bool { return attr.Type == n.kind && attr.FileID == n.attr.FileID }

// Forget gives back the references of count entries.
func (fs *filesystem) Forget(id vfs.NodeID, count uint64) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n := fs.nodes[id]; n != nil {
		fs.unreference(n, int64(count))
	}
}

// unreference needs fs.mu.
func (fs *filesystem) unreference(n *node, count int64) {
	if n.references -= count; n.references > 0 {
		return
	}
	n.unbindAll()
	if n.dir != nil {
		n.unbindChildren()
	}
	if n.changedHere {
		fs.forgotChanged = max(fs.forgotChanged, n.merged, n.doubted)
	}
	delete(fs.nodes, n.id)
	if fs.byHandle[n.handle] == n {
		delete(fs.byHandle, n.handle)
	}
	fs.counters.Inodes.Add(-1)
	fs.shrink()
}

// checkStale returns err. If that says that n is gone from the server, it first makes sure
// that the kernel's one retry of the path is answered by the server at every step.
func (fs *filesystem) checkStale(n *node, err error) error {
	if !errors.Is(err, syscall.ESTALE) {
		return err
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.doubtPath(n)
	for _, l := range n.names {
		fs.notices.add(notice{node: l.parent.id, name: l.name})
	}
	n.unbindAll()
	return err
}

// doubtPath doubts n and the directories above it. The caller holds fs.mu.
func (fs *filesystem) doubtPath(n *node) {
	fs.doubt(n)
	for _, l := range n.ancestry() {
		fs.doubt(l.parent)
	}
}

// ancestry returns one chain of names from n towards the root. The caller holds fs.mu.
func (n *node) ancestry() []link {
	var chain []link
	// Renames by other clients can leave the remembered names in a loop.
	for len(n.names) > 0 && len(chain) < nfs.MaxPath/2 {
		l := n.names[len(n.names)-1]
		chain = append(chain, l)
		n = l.parent
	}
	return chain
}

// path returns a name for n in messages. The caller holds fs.mu.
func (n *node) path() string {
	var parts []string
	for _, l := range slices.Backward(n.ancestry()) {
		parts = append(parts, l.name)
	}
	if len(parts) == 0 {
		return "(a file without a name)"
	}
	return path.Join(parts...)
}
