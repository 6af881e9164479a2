// Package server is the built-in NFS version 3 server: one directory, over TCP and RDMA.
package server

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"syscall"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/rpc/fastpath"
	"rdmafs/internal/rpc/service"
	"rdmafs/internal/rpc/tcp"
	"rdmafs/internal/server/export"
	"rdmafs/internal/server/nfsd"
	"rdmafs/internal/stats"
	"rdmafs/rpcrdma"
)

// Config describes a server. Only Dir is required.
type Config struct {
	Dir string
	// Listen is 127.0.0.1 by default. On loopback only this user and root are admitted; elsewhere everyone is.
	Listen netip.Addr
	// Port carries NFS and MOUNT over TCP. For either port, 0 picks a free one.
	Port, RDMAPort uint16
	// Credits is how many calls an RDMA connection may have in flight.
	Credits  int
	ReadOnly bool
	Log      *logrus.Logger
}

// Server is a running server.
type Server struct {
	config   Config
	export   *export.Export
	service  *service.Service
	tcpAddr  netip.AddrPort
	rdmaAddr netip.AddrPort

	listeners []io.Closer
	close     func() error

	tcp, rdma stats.Link
	refused   stats.Counter
}

// Start serves config.Dir until Close.
func Start(config Config) (*Server, error) {
	if config.Listen = config.Listen.Unmap(); !config.Listen.IsValid() {
		config.Listen = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if config.Log == nil {
		config.Log = logrus.New()
		config.Log.SetOutput(io.Discard)
	}
	dir, err := export.Open(config.Dir, config.ReadOnly, config.Log)
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, export: dir, service: service.New(nfsd.Procedures(dir)...)}
	s.close = sync.OnceValue(s.stop)
	if err = s.listenTCP(); err == nil {
		err = s.listenRDMA()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if !config.Listen.IsLoopback() {
		rights := "read and write"
		if config.ReadOnly {
			rights = "read"
		}
		config.Log.Warnf("whoever can reach %v may %s %s with your rights", config.Listen, rights, config.Dir)
	}
	return s, nil
}

// TCPAddr returns where NFS and MOUNT listen on TCP.
func (s *Server) TCPAddr() netip.AddrPort { return s.tcpAddr }

// RDMAAddr returns where they listen on RDMA.
func (s *Server) RDMAAddr() netip.AddrPort { return s.rdmaAddr }

// Close ends every connection, waits for the calls that are running and syncs what they wrote. It may be repeated.
func (s *Server) Close() error { return s.close() }

func (s *Server) stop() (err error) {
	for _, listener := range s.listeners {
		err = errors.Join(err, listener.Close())
	}
	s.export.Close()
	return err
}

func (s *Server) admit(local, remote netip.AddrPort) error {
	if !s.config.Listen.IsLoopback() {
		return nil
	}
	err := admitOwner(local, remote)
	if err != nil {
		s.refused.Inc()
	}
	return err
}

func (s *Server) listenTCP() error {
	addr := netip.AddrPortFrom(s.config.Listen, s.config.Port)
	listener, err := tcp.Listen(addr, tcp.Config{Handler: s.service, Counters: &s.tcp, Log: s.config.Log, Admit: s.admit})
	if err != nil {
		return listenError("TCP", addr, "--port", err)
	}
	s.listeners, s.tcpAddr = append(s.listeners, listener), listener.Addr()
	s.config.Log.Infof("listening on %v: TCP", s.tcpAddr)
	return nil
}

// listenRDMA tries verbs first, because an iWARP device needs the same TCP port as the software provider.
// On loopback it leaves verbs out: the kernel cannot say who owns the other end of such a connection.
func (s *Server) listenRDMA() error {
	s.rdmaAddr = netip.AddrPortFrom(s.config.Listen, s.config.RDMAPort)
	hasVerbs := false
	if !s.config.Listen.IsLoopback() {
		err := s.listenWith("verbs")
		if hasVerbs = err == nil; !hasVerbs {
			s.config.Log.Warnf("not listening with verbs: %v", err)
		}
	}
	err := s.listenWith("iwarp")
	if hasVerbs && errors.Is(err, syscall.EADDRINUSE) {
		s.config.Log.Infof("not listening with the iwarp provider: TCP port %d is taken, as it is when verbs listens on an iWARP device", s.rdmaAddr.Port())
		return nil
	}
	if err != nil {
		return listenError("RDMA", s.rdmaAddr, "--rdma-port", err)
	}
	return nil
}

func (s *Server) listenWith(provider string) error {
	config := rpcrdma.Config{Provider: provider, Credits: s.config.Credits, Log: s.config.Log}
	*fastpath.OptionsOf(&config) = fastpath.Options{Handler: s.service, Counters: &s.rdma, Admit: s.admit}
	listener, err := rpcrdma.Listen(s.rdmaAddr, config)
	if err != nil {
		return err
	}
	s.listeners = append(s.listeners, listener)
	s.rdmaAddr = netip.AddrPortFrom(s.config.Listen, listener.Addr().Port())
	s.config.Log.Infof("listening on %v: RDMA, provider %s", s.rdmaAddr, provider)
	return nil
}

func listenError(transport string, addr netip.AddrPort, portFlag string, err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.EADDRINUSE, syscall.EACCES:
		err = fmt.Errorf("%w; choose another %s, or 0 for any free one", errno, portFlag)
	case syscall.EADDRNOTAVAIL:
		err = fmt.Errorf("%w; give --listen an address of this machine", errno)
	}
	return fmt.Errorf("cannot listen for %s on %v: %w", transport, addr, err)
}
