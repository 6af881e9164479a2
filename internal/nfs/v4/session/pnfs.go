package session

import (
	"context"
	"errors"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
)

var errNoDataServer = errors.New("it says that it is no data server")

// roles returns what EXCHANGE_ID asks for.
func (s *Session) roles() wire.Roles {
	switch {
	case s.metadata != nil:
		return wire.DataServer
	case s.config.Layouts == nil:
		return wire.NotPNFS
	default:
		return 0
	}
}

// IsMetadataServer reports whether the server may hand out layouts.
func (s *Session) IsMetadataServer() bool { return s.server.Load().Roles&wire.MetadataServer != 0 }

// TakesOwnFlavor reports whether a file lies in an export that is entered with the mount's own flavor.
func (s *Session) TakesOwnFlavor(file nfs.Handle) bool {
	auth := s.flavors.authOf(file)
	return auth == nil || auth.Flavor() == s.config.Security.Own.Flavor()
}

// WithDataServer starts a session with a data server of the files layout. It has the same owner and lease as s,
// and neither state nor callbacks of its own (RFC 8881 §13.1).
func (s *Session) WithDataServer(ctx context.Context, conn Conn) (*Session, error) {
	data := New(conn, Config{Minor: s.config.Minor, Owner: s.config.Owner, Soft: true, Log: s.config.Log})
	data.metadata, data.verifier, data.records = s, s.verifier, s.records
	data.lease.length.Store(s.lease.length.Load())
	return data, data.Start(ctx, stateless{})
}

// sharesClient reports whether a data server may be the metadata server too, whose state ends with the client.
func (s *Session) sharesClient() bool {
	return s.metadata != nil && s.server.Load().Client == s.metadata.server.Load().Client
}

func (s *Session) expireLayouts() {
	if s.config.Layouts != nil {
		s.config.Layouts.Expire()
	}
}

type stateless struct{}

func (stateless) Reclaim(context.Context, *Generation) error { return nil }
func (stateless) Audit(context.Context, *Generation) error   { return nil }
func (stateless) ExpireDelegations()                         {}
func (stateless) Recall(wire.StateID, nfs.Handle)            {}
func (stateless) RecallAny(int)                              {}
