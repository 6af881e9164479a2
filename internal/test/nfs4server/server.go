// Package nfs4server is an NFS 4.1 and 4.2 server (RFC 8881, RFC 7862) for the tests that have no lab.
//
// Its messages are go-xdr's generated types, so it shares no mistake with the client's codec. It has
// sessions with a reply cache, opens and byte-range locks. It runs one compound at a time, as the user
// who started it. Names must be UTF-8. Leases never end,
// and there are no delegations, share reservations or reclaims. As a Cluster it has pNFS.
package nfs4server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
	"github.com/sirupsen/logrus"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/lockset"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/service"
	"rdmafs/internal/server/export"
	"rdmafs/internal/server/nfsd"
	"rdmafs/internal/xdr"
)

type server struct {
	dir       string
	export    *export.Export
	lastMinor uint32
	// At most one of these is set: for a metadata server, or for a data server, which has no export.
	cluster  *Cluster
	data     *DataServer
	restarts atomic.Uint64

	mu sync.Mutex
	// serial numbers clients, sessions and stateids.
	serial   uint64
	clients  map[uint64]*client
	sessions map[[16]byte]*session
	states   map[[12]byte]*state
	locks    map[nfs.Handle]*lockset.Set
}

// Procedures serves dir with the minor versions from 1 to lastMinor, and with version 3 beside them.
// release is for when no more calls can come.
func Procedures(dir string, lastMinor uint32) (procedures []service.Procedure, release func(), err error) {
	s, err := newServer(dir, lastMinor)
	if err != nil {
		return nil, nil, err
	}
	return append(nfsd.Procedures(s.export), s.version4()...), s.export.Close, nil
}

func emptyServer(lastMinor uint32) *server {
	return &server{
		lastMinor: lastMinor, clients: map[uint64]*client{}, sessions: map[[16]byte]*session{},
		states: map[[12]byte]*state{}, locks: map[nfs.Handle]*lockset.Set{},
	}
}

func newServer(dir string, lastMinor uint32) (s *server, err error) {
	s = emptyServer(lastMinor)
	s.dir = dir
	s.export, err = export.Open(dir, false, logrus.New())
	return s, err
}

const program = rpc.Program(v4.NFS4_PROGRAM_PROGRAM_NUMBER)

func (s *server) version4() []service.Procedure {
	return []service.Procedure{
		{Procedure: rpc.Procedure{Program: program, Version: 4, Name: "NULL"}, Run: service.Null},
		{Procedure: rpc.Procedure{Program: program, Version: 4, Number: 1, Name: "COMPOUND"}, Run: s.answer},
	}
}

// result is what follows an operation's status. It is nil if nothing does.
type result = io.WriterTo

// compound is one call that is being run.
type compound struct {
	*server
	ctx            context.Context
	client         *client
	current, saved nfs.Handle
	minor          uint32
	// opened is the current stateid (RFC 8881 §16.2.3.1.2).
	opened v4.Stateid4

	results bytes.Buffer
	count   uint32
	status  v4.Nfsstat4
	// placeable is the data that ends the results so far, if RDMA may place it directly (RFC 8267 §6.1).
	placeable []byte
}

func (s *server) answer(ctx context.Context, call *service.Call) error {
	var args v4.Compound4args
	if _, err := args.ReadFrom(bytes.NewReader(call.Args.Rest())); err != nil {
		return fmt.Errorf("%w: %w", xdr.ErrMalformed, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A compound runs to its end even if its connection goes, or its slot would have half an answer.
	c := &compound{server: s, ctx: context.WithoutCancel(ctx), minor: args.Minorversion}
	reply := c.run(&args)
	call.Results.Fixed(reply[:len(reply)-xdr.Padded(len(c.placeable))])
	if len(c.placeable) > 0 {
		call.Payload = buf.Clone(c.placeable)
	}
	return nil
}

func (c *compound) run(args *v4.Compound4args) []byte {
	if args.Minorversion == 0 || args.Minorversion > c.lastMinor {
		c.status = v4.NFS4ERR_MINOR_VERS_MISMATCH
	} else if len(args.Argarray) > 0 {
		first := args.Argarray[0]
		if sequence, ok := first.(*v4.NfsArgop4_OP_SEQUENCE); ok {
			return c.runInSession(&sequence.Opsequence, args)
		}
		if len(args.Argarray) > 1 {
			c.add(first.GetArgop(), nil, failure(v4.NFS4ERR_OP_NOT_IN_SESSION))
		} else {
			c.step(first, args.Minorversion)
		}
	}
	return c.reply(args.Tag)
}

func (c *compound) step(op v4.NfsArgop4, minor uint32) {
	if minor < 2 && op.GetArgop() > v4.OP_RECLAIM_COMPLETE {
		c.add(v4.OP_ILLEGAL, nil, failure(v4.NFS4ERR_OP_ILLEGAL))
		return
	}
	body, err := c.sessionOp(op)
	c.add(op.GetArgop(), body, err)
}

func (c *compound) add(op v4.NfsOpnum4, body result, err error) {
	c.count++
	c.status, c.placeable = statusOf(err), nil
	put(&c.results, op, c.status)
	if err != nil && c.status != v4.NFS4ERR_DENIED {
		body = nil
	}
	switch body := body.(type) {
	case *v4.Read4resok:
		c.placeable = body.Data
	case *v4.Readlink4resok:
		c.placeable = body.Link
	}
	if body != nil {
		put(&c.results, body)
	} else if op == v4.OP_SETATTR || c.status == v4.NFS4ERR_LAYOUTTRYLATER { // These failures have an empty bitmap, or FALSE.
		put(&c.results, bitmap(nil))
	}
}

func (c *compound) reply(tag string) []byte {
	var reply bytes.Buffer
	put(&reply, c.status, tag, c.count)
	return append(reply.Bytes(), c.results.Bytes()...)
}

func failure(status v4.Nfsstat4) error { return nfs.Status(status) }

// statusOf relies on the versions giving the same numbers to the failures that they share.
func statusOf(err error) v4.Nfsstat4 {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return v4.NFS4ERR_BADXDR
	}
	return v4.Nfsstat4(nfsd.StatusOf(err))
}
