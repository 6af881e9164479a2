package tcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

// epoch turns the monotonic clock into a number.
var epoch = time.Now()

// session is one connection to a Listener.
type session struct {
	listener *Listener
	conn     *net.TCPConn
	writer   *recordWriter
	peer     rpc.Peer

	life context.Context
	end  context.CancelCauseFunc
	// running holds a token for each call, and own one for the call that borrows nothing.
	running, own chan struct{}
	calls        sync.WaitGroup
	// lastCall is the time since epoch of the latest call, or else of the connection.
	lastCall atomic.Int64
}

func newSession(l *Listener, conn *net.TCPConn, writer *recordWriter) *session {
	s := &session{
		listener: l,
		conn:     conn,
		writer:   writer,
		peer:     rpc.Peer{Protocol: protocol, Addr: addrPort(conn.RemoteAddr())},
		running:  make(chan struct{}, l.limits.callsPerConnection),
		own:      make(chan struct{}, 1),
	}
	s.life, s.end = context.WithCancelCause(l.life)
	s.lastCall.Store(int64(time.Since(epoch)))
	return s
}

func (s *session) serve() {
	closed := make(chan struct{})
	context.AfterFunc(s.life, func() {
		_ = s.conn.Close() // The peer resends whatever it did not get an answer to.
		close(closed)
	})
	records := newRecordReader(s.conn)
	var err error
	for err == nil {
		err = s.receive(records)
	}
	if s.life.Err() == nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		s.listener.config.Counters.Received.Errors.Inc()
	}
	s.end(err)
	<-closed
	s.calls.Wait()
	s.listener.config.Log.Debugf("the TCP connection from %v ended: %v", s.peer.Addr, context.Cause(s.life))
}

// receive reads one call and starts it. An idle connection holds no buffer and no place.
func (s *session) receive(records *recordReader) error {
	if err := records.begin(); err != nil {
		return err
	}
	pool, err := s.takePlace()
	if err != nil {
		return err
	}
	call, err := s.readCall(records)
	if err != nil {
		s.leavePlace(pool)
		return err
	}
	s.lastCall.Store(int64(time.Since(epoch)))
	s.listener.config.Counters.Received.Count(call.Len())
	s.calls.Go(func() {
		defer s.leavePlace(pool)
		defer call.Release()
		s.answer(call.Bytes)
	})
	return nil
}

func (s *session) readCall(records *recordReader) (buf.Span, error) {
	if !records.last || records.left > records.in.Buffered() {
		// These fail only on a closed socket, and then so does the read.
		_ = s.conn.SetReadDeadline(time.Now().Add(s.listener.limits.stall))
		defer func() { _ = s.conn.SetReadDeadline(time.Time{}) }()
	}
	call, err := records.rest(nil, nil)
	if _, isCall, _ := rpc.Peek(call.Bytes); err == nil && !isCall {
		call.Release()
		return buf.Span{}, fmt.Errorf("%w: a record that is not a call", xdr.ErrMalformed)
	}
	return call, err
}

// takePlace waits until one more call may run, and returns the pool that lent the place.
func (s *session) takePlace() (chan struct{}, error) {
	s.running <- struct{}{} // The calls that hold these end with the connection.
	pool := s.own
	select {
	case s.own <- struct{}{}:
	default:
		if len(s.listener.shared) == cap(s.listener.shared) {
			s.listener.config.Counters.MemoryShortages.Inc()
		}
		select {
		case s.own <- struct{}{}:
		case s.listener.shared <- struct{}{}:
			pool = s.listener.shared
		case <-s.life.Done():
			<-s.running
			return nil, s.life.Err()
		}
	}
	s.listener.config.Counters.InFlight.Inc()
	return pool, nil
}

func (s *session) leavePlace(pool chan struct{}) {
	s.listener.config.Counters.InFlight.Add(-1)
	<-pool
	<-s.running
}

func (s *session) answer(call []byte) {
	if s.life.Err() != nil {
		return // It came from the read-ahead of a connection that has ended.
	}
	reply := s.listener.config.Handler.Handle(s.life, s.peer, call)
	defer reply.Payload.Release()
	if len(reply.Head) == 0 || s.writer.acquire(s.life) != nil {
		return
	}
	defer s.writer.release()
	_ = s.conn.SetWriteDeadline(time.Now().Add(s.listener.limits.stall)) // If it fails, so does the write.
	if err := s.writer.send(s.life, reply); err != nil {
		s.listener.config.Counters.Sent.Errors.Inc()
		s.end(err)
		_ = s.conn.Close() // Now, so that no other reply can follow half a record.
		return
	}
	s.listener.config.Counters.Sent.Count(reply.Len())
}
