package session

import (
	"sync"

	"rdmafs/internal/nfs/v4/wire"
)

// maxRecords bounds the servers that are remembered. A forgotten one is asked for its number.
const maxRecords = 4096

// records numbers the CREATE_SESSIONs to each server. The numbers belong to the client id (RFC 8881 §18.36.4), which
// outlives the session with a data server, and which that shares with the mount's own if one server has both roles.
type records struct {
	mu       sync.Mutex
	byServer map[wire.Server]record
}

type record struct {
	client wire.ClientID
	next   uint32
	// last is the newest session, and holder who got it.
	last   wire.SessionID
	holder *Session
}

// recordKey is the zero value for the mounted server, whose name may change.
func (s *Session) recordKey(server wire.Server) wire.Server {
	if s.metadata == nil || server == s.metadata.server.Load().Server {
		return wire.Server{}
	}
	return server
}

// next returns the number for a CREATE_SESSION. For a client that it knows, a server need not send a valid one (RFC 8881 §18.35.3).
func (r *records) next(server wire.Server, exchanged *wire.Exchanged) uint32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, found := r.byServer[server]
	if !found || !exchanged.Confirmed || known.client != exchanged.Client {
		if r.byServer == nil || len(r.byServer) >= maxRecords {
			r.byServer = map[wire.Server]record{}
		}
		known.client, known.next = exchanged.Client, exchanged.Sequence
		r.byServer[server] = known
	}
	return known.next
}

// claim notes a new session. It fails if that is the replay of one that another holder has made at the same moment.
func (r *records) claim(server wire.Server, made record) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.byServer[server]; known.client == made.client && known.last == made.last && known.holder != made.holder {
		return false
	}
	r.byServer[server] = made
	return true
}

func (r *records) forget(server wire.Server) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byServer, server)
}
