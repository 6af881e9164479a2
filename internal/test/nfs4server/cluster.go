package nfs4server

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"testing"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/rpc/service"
	"rdmafs/internal/test/rig"
)

// Layout says how a cluster spreads each file.
type Layout struct {
	// Files chooses the files layout, with version 4 data servers, over flexible files with version 3.
	Files, Dense, CommitThroughMDS bool
	Stripes, Mirrors               int
	Unit                           uint64
	// Flags are the ffl_flags of RFC 8435 §5.1.
	Flags uint32
	// SegmentSize, if not 0, is the most that one LAYOUTGET covers.
	SegmentSize uint64
	// FromOffset has a layout begin where it was asked for, and not at the start of the file.
	FromOffset bool
	// AlsoDataServer has the metadata server claim that role too, though it serves no data file.
	AlsoDataServer bool
	// OneSession has it answer each CREATE_SESSION of a client as it did the first.
	OneSession bool
}

// Cluster is a pNFS metadata server and its data servers, in this process. Names and sizes are
// kept in a directory, and the data in memory. Whatever is not committed is lost in a crash.
type Cluster struct {
	rig.Export
	Layout
	Port string
	// DataServers has the stripes of the first mirror, then those of the next.
	DataServers []*DataServer

	// server.mu guards the fields below.
	server *server
	// pending is what the metadata server was sent unstably, and has not yet passed on.
	pending map[uint64][]proxiedWrite
	// fences counts the changes of the synthetic user and group.
	fences   uint32
	denial   v4.Nfsstat4
	failures []v4.DeviceError4
	proxied  int64
	// bulkReturns counts each LAYOUTRETURN of more than one file.
	bulkReturns int
}

// NewCluster serves on loopback until the test ends.
func NewCluster(t testing.TB, layout Layout) *Cluster {
	t.Helper()
	layout.Mirrors = max(layout.Mirrors, 1)
	s, err := newServer(rig.PublicDir(t), 2)
	rig.Must(t, err)
	t.Cleanup(s.export.Close)
	c := &Cluster{Layout: layout, server: s, pending: map[uint64][]proxiedWrite{}}
	s.cluster = c
	for i := range layout.Stripes * layout.Mirrors {
		c.DataServers = append(c.DataServers, newDataServer(t, c, i))
	}
	c.Port = fmt.Sprint(listenWithCallbacks(t, service.New(s.version4()...)))
	c.Export = rig.Export{Source: "127.0.0.1:/", Options: "rdmaport=1,port=" + c.Port}
	return c
}

func (c *Cluster) with(work func()) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	work()
}

// Fence changes the user and group that the data servers admit, and tells no client (RFC 8435 §2.2).
func (c *Cluster) Fence() { c.with(func() { c.fences++ }) }

// Deny has LAYOUTGET fail with a status from now on, or succeed again with NFS4_OK.
func (c *Cluster) Deny(status v4.Nfsstat4) { c.with(func() { c.denial = status }) }

// Revoke takes every layout away, and tells no client. Writes that had no LAYOUTCOMMIT do not count.
func (c *Cluster) Revoke() {
	c.with(func() {
		for _, layout := range c.server.layouts() {
			c.server.drop(layout)
		}
	})
}

// Restart has the metadata server forget its clients, and what they had not committed there.
func (c *Cluster) Restart() {
	c.with(func() {
		for _, known := range c.server.clients {
			c.server.forget(known)
		}
		clear(c.pending)
		c.server.restarts.Add(1)
	})
}

// EndOldestSession has the metadata server forget a session, and keep its client.
func (c *Cluster) EndOldestSession() {
	c.with(func() {
		ids := slices.Collect(maps.Keys(c.server.sessions))
		delete(c.server.sessions, slices.MinFunc(ids, func(a, b [16]byte) int { return bytes.Compare(a[:], b[:]) }))
	})
}

// Sessions returns how many the metadata server has.
func (c *Cluster) Sessions() (n int) {
	c.with(func() { n = len(c.server.sessions) })
	return n
}

// Layouts returns for how many files layouts are out.
func (c *Cluster) Layouts() (n int) {
	c.with(func() { n = len(c.server.layouts()) })
	return n
}

// Failures returns the errors that clients have reported.
func (c *Cluster) Failures() (reported []v4.DeviceError4) {
	c.with(func() { reported = slices.Clone(c.failures) })
	return reported
}

// Proxied returns how many bytes of file data have passed through the metadata server.
func (c *Cluster) Proxied() (n int64) {
	c.with(func() { n = c.proxied })
	return n
}

// Pending returns of how many files the metadata server holds writes that it has yet to pass on.
func (c *Cluster) Pending() (n int) {
	c.with(func() { n = len(c.pending) })
	return n
}

// BulkReturns returns how often a client has returned all its layouts at once.
func (c *Cluster) BulkReturns() (n int) {
	c.with(func() { n = c.bulkReturns })
	return n
}

// WantDurable checks that a file has this content on every mirror, and would after a crash of them all.
func (c *Cluster) WantDurable(t testing.TB, name string, want []byte) {
	t.Helper()
	root, err := c.server.export.Resolve(t.Context(), c.server.export.Root())
	rig.Must(t, err)
	defer root.Close()
	entry, err := root.Lookup(name)
	rig.Must(t, err)
	for mirror := range c.Mirrors {
		got := make([]byte, entry.Attr.Size)
		c.eachPiece(mirror, entry.Attr.FileID, 0, got, func(d *DataServer, name string, offset uint64, piece []byte) { d.readDurable(name, offset, piece) })
		rig.WantBytes(t, got, want)
	}
}
