package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
	"rdmafs/internal/rpc"
)

// bind prepares a new connection. A first SEQUENCE would bind it too, but not for callbacks (RFC 8881 §2.10.3.1).
func (s *Session) bind(ctx context.Context, on rpc.Connection) error {
	s.holder.ExpireDelegations()
	current := s.channel.Load()
	if current == nil {
		return s.checkServer(ctx, on)
	}
	err := s.callAlone(ctx, on, wire.BindConnToSession(current.id, new(bool)))
	if err == nil {
		return nil
	}
	if status, _ := errors.AsType[nfs.Status](err); !slices.Contains([]nfs.Status{nfs.ErrBadSession, nfs.ErrDeadSession, nfs.ErrStaleClientID, nfs.ErrExpired}, status) {
		return fmt.Errorf("it did not join the session: %w", err)
	}
	if err := s.checkServer(ctx, on); err != nil {
		return err
	}
	// An idle mount must not sleep through the grace period.
	if gen := s.currentGeneration(); gen != nil && gen.channel == current && !gen.isOver() {
		gen.finish(needSession)
	}
	return nil
}

// checkServer refuses an address that leads to another server than the one that was mounted.
func (s *Session) checkServer(ctx context.Context, on rpc.Connection) error {
	if on.Info().Remote.Addr() == s.home {
		return nil
	}
	var exchanged wire.Exchanged
	if err := s.callAlone(ctx, on, wire.ExchangeID(s.config.Owner, s.verifier, s.roles(), &exchanged)); err != nil {
		return fmt.Errorf("it did not say which server it is: %w", err)
	}
	if mounted := s.server.Load(); mounted == nil || exchanged.Server != mounted.Server {
		return fmt.Errorf("it is not the same server as %v: list only that server's addresses", s.home)
	}
	return nil
}

// repairBackChannel offers the server a connection for its callbacks.
func (s *Session) repairBackChannel() {
	gen := s.currentGeneration()
	bound := false
	err := s.callAlone(s.life, s.conn, wire.BindConnToSession(gen.channel.id, &bound))
	// Linux's server never adds callbacks to a connection that a session has used without them.
	if err == nil && !bound && !gen.isOver() {
		gen.finish(needSession)
	}
}
