// Package server is the simulator's NFS server: versions 3 and 4.2 and a lock manager, on files in memory.
//
// It behaves as Linux's does. It runs each call at once and whole, and it has no clock but the one of package time.
// It shares only the XDR codec with the client. What it did is kept in a Record, for the judge.
package server

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"rdmafs/internal/xdr"
)

// The programs (RFC 1813, RFC 8881).
const (
	programNFS  = 100003
	programLock = 100021
)

// GracePeriod is how long clients have to reclaim their state after a restart.
const GracePeriod = 20 * time.Second

// Client numbers the machines that call.
type Client int

// Config is what differs between servers, and the hooks of the faults.
type Config struct {
	// MaxTransfer bounds a READ or a WRITE.
	MaxTransfer int
	// Delegates has version 4 grant read delegations. ChangeCounts has it say that its change attribute is a counter.
	Delegates, ChangeCounts bool
	// Terse leaves out the attributes that version 3's changes may leave out.
	Terse bool
	// Busy is asked before each operation on a file, and has it answered with "try again later".
	Busy func() bool
	// Forgets is asked after an open by handle or the reclaim of a lock, and has the client's session end. The reply must then be lost.
	Forgets func(Client) bool
	// CallBack carries a call to a client, or loses it. It must not block.
	CallBack func(to Client, call []byte)
	// Trace is told of each call and its status.
	Trace func(from Client, what string)
}

// Server is one server with one export.
type Server struct {
	config Config

	mu sync.Mutex
	store
	boot       uint32
	graceUntil time.Time
	// replies is version 3's cache of the replies to changes.
	replies map[callID][]byte
	locks   []lock
	state4
}

type callID struct {
	from Client
	xid  uint32
}

// New returns a server whose export has the directories, and nothing else.
func New(config Config, directories ...string) *Server {
	s := &Server{config: config, replies: map[callID][]byte{}, store: newStore(directories)}
	s.forgetClients()
	return s
}

func (s *Server) with(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	work()
}

func (s *Server) inGrace() bool { return time.Now().Before(s.graceUntil) }

// Restart loses all that is not on the disk.
func (s *Server) Restart() {
	s.with(func() {
		s.boot++
		s.graceUntil, s.locks = time.Now().Add(GracePeriod), nil
		s.record.Restarts = append(s.record.Restarts, time.Now())
		clear(s.replies)
		s.forgetClients()
		s.loseUncommitted()
	})
}

// Sync puts on the disk what writers that were killed have left uncommitted, so that no restart changes a file.
func (s *Server) Sync() {
	s.with(func() {
		for _, f := range s.files[1:] {
			f.commit()
		}
	})
}

// SetFull has every WRITE fail for want of space, or no longer.
func (s *Server) SetFull(full bool) { s.with(func() { s.full = full }) }

// Jam has every call that removes a name from a directory wait, as for a file on tape. An empty name ends that.
func (s *Server) Jam(directory string) { s.with(func() { s.jammed = s.files[Top].names[directory] }) }

// Leftovers describes what clients hold that they should have given back once nothing is open.
func (s *Server) Leftovers() (left []string) {
	s.with(func() {
		for _, state := range s.states {
			if state.kind == openState {
				left = append(left, fmt.Sprintf("client %d's open of file %d", state.client, state.file.id))
			}
		}
		for _, l := range s.locks {
			if !s.files[l.file].dropped.IsZero() { // Nobody can name it to unlock it.
				continue
			}
			left = append(left, fmt.Sprintf("client %d's lock on file %d", l.client, l.file))
		}
		for _, f := range s.files {
			for name := range f.names {
				if strings.HasPrefix(name, ".nfs") {
					left = append(left, "the name "+name)
				}
			}
		}
	})
	return left
}

// call is one call that is being run. said collects its description.
type call struct {
	*Server
	from    Client
	args    *xdr.Decoder
	results *xdr.Encoder
	said    []string
}

func (c *call) say(what ...any) {
	if c.config.Trace != nil {
		c.said = append(c.said, strings.TrimSpace(fmt.Sprintln(what...)))
	}
}

func (c *call) words(words ...uint32) {
	for _, word := range words {
		c.results.Uint32(word)
	}
}

// Serve answers a whole call (RFC 5531 §9).
func (s *Server) Serve(from Client, message []byte) []byte {
	const (
		isReply, accepted, programUnavailable = 1, 0, 1
		maxAuth                               = 400
	)
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &call{Server: s, from: from, args: xdr.NewDecoder(message), results: xdr.NewEncoder(512)}
	id := callID{from, c.args.Uint32()}
	c.args.Fixed(2 * xdr.Unit)
	program, version, procedure := c.args.Uint32(), c.args.Uint32(), c.args.Uint32()
	for range 2 {
		c.args.Uint32()
		c.args.Opaque(maxAuth)
	}
	c.words(id.xid, isReply, accepted, 0, 0, 0)
	switch {
	case procedure == 0:
	case program == programLock:
		c.serveLock(procedure)
	case program != programNFS:
		c.results.SetUint32(c.results.Len()-xdr.Unit, programUnavailable)
	case version == 4:
		c.serveCompound()
	case s.replies[id] != nil:
		return s.replies[id]
	case c.serve3(procedure):
		s.replies[id] = c.results.Bytes()
	}
	if err := c.args.Err(); err != nil {
		panic(fmt.Sprintf("procedure %d of program %d is malformed: %v", procedure, program, err))
	}
	if len(c.said) > 0 {
		s.config.Trace(from, strings.Join(c.said, " "))
	}
	return c.results.Bytes()
}
