package tcp

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

const (
	// headSize is how much of a reply is read before its data is looked for: the
	// largest RPC header, and room for the results that precede a READ's data.
	headSize = 1024
	// maxCallbacks bounds the server's calls that run at once. More are dropped.
	maxCallbacks = 16
)

var errServerClosed = errors.New("the server closed the connection")

// client is an rpc.Transport. One goroutine receives; callers write for themselves, or for a batch.
type client struct {
	config    Config
	info      rpc.TransportInfo
	conn      *net.TCPConn
	writer    *recordWriter
	slots     slots
	callbacks chan struct{}
	attempts  sync.Pool
	// sending is the batch that is being written. It belongs to whoever has the writer.
	sending batch

	// life ends with the connection, and its cause is what Err returns.
	life context.Context
	end  context.CancelCauseFunc
	// users counts the goroutines, and the calls of Start that have something to write.
	users sync.WaitGroup

	mu sync.Mutex
	// pending is nil once the receiver has stopped. Whoever takes an attempt out of it settles the attempt.
	pending map[rpc.XID]*attempt
	// open is the batch that calls can still join.
	open batch
}

type attempt struct {
	client  *client
	request *rpc.Request
	// holds counts the writer and the receiver, while each may touch the request's memory.
	holds atomic.Int32
	// done gets a token when holds reaches 0.
	done     chan struct{}
	response rpc.Response
	err      error
}

func (a *attempt) Done() <-chan struct{} { return a.done }

func (a *attempt) Result() (rpc.Response, error) {
	response, err := a.response, a.err
	a.request, a.response, a.err = nil, rpc.Response{}, nil
	a.client.attempts.Put(a)
	return response, err
}

func startClient(conn *net.TCPConn, writer *recordWriter, config Config) *client {
	c := &client{
		config: config,
		info: rpc.TransportInfo{
			Protocol: protocol, Local: addrPort(conn.LocalAddr()), Remote: addrPort(conn.RemoteAddr()),
			MaxMessage: 2 * rpc.MaxMessage,
		},
		conn:      conn,
		writer:    writer,
		slots:     slots{counters: config.Counters},
		callbacks: make(chan struct{}, maxCallbacks),
		pending:   make(map[rpc.XID]*attempt),
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.attempts.New = func() any { return &attempt{client: c, done: make(chan struct{}, 1)} }
	config.Counters.Credits.Store(maxInFlight)
	c.users.Go(c.receive)
	return c
}

func (c *client) Room() int               { return c.slots.room() }
func (c *client) Info() rpc.TransportInfo { return c.info }
func (c *client) Done() <-chan struct{}   { return c.life.Done() }

func (c *client) Err() error {
	if c.life.Err() == nil {
		return nil
	}
	return context.Cause(c.life)
}

func (c *client) Close() error {
	c.abort(net.ErrClosed)
	c.users.Wait()
	return nil
}

// abort ends the connection. The first reason is the one that is kept.
func (c *client) abort(reason error) {
	c.end(fmt.Errorf("%w: TCP to %v: %w", rpc.ErrDisconnected, c.info.Remote, reason))
	_ = c.conn.Close() // It fails only when repeated.
}

func (c *client) Start(ctx context.Context, request *rpc.Request) (rpc.Attempt, error) {
	if request.Len() > rpc.MaxMessage {
		return nil, fmt.Errorf("a call of %d bytes exceeds the limit of %d", request.Len(), rpc.MaxMessage)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !c.slots.acquire(ctx, c.Done(), request.Urgent) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return nil, c.Err()
	}
	if request.Len() <= maxBatched {
		if a, batched, err := c.startBatched(ctx, request); batched {
			return a, err
		}
	}
	return c.startAlone(ctx, request)
}

// startAlone is Start for a call that has its slot, and is written straight from its own memory.
func (c *client) startAlone(ctx context.Context, request *rpc.Request) (rpc.Attempt, error) {
	if err := c.writer.acquire(ctx); err != nil {
		c.slots.release()
		return nil, err
	}
	c.mu.Lock()
	a, err := c.registerLocked(request, 2)
	if err == nil {
		c.users.Add(1)
	}
	c.mu.Unlock()
	if err != nil {
		c.writer.release()
		c.slots.release()
		return nil, err
	}
	defer c.users.Done()

	switch err := c.writer.send(ctx, request.Message); {
	case !errors.Is(err, errInterrupted):
		c.sent(a, err)
	case !c.writer.begun && c.take(request.XID) != nil:
		c.writer.release()
		c.slots.release()
		return nil, ctx.Err()
	default:
		// Half a record would ruin the stream for every call, so the attempt carries on without its caller.
		c.users.Go(func() { c.sent(a, c.writer.finish()) })
	}
	return a, nil
}

func (c *client) registerLocked(request *rpc.Request, holds int32) (*attempt, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	if c.pending[request.XID] != nil {
		return nil, fmt.Errorf("XID %#x is already in flight", uint32(request.XID))
	}
	a := c.attempts.Get().(*attempt)
	a.request = request
	a.holds.Store(holds)
	c.pending[request.XID] = a
	return a, nil
}

func (c *client) take(xid rpc.XID) *attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := c.pending[xid]
	delete(c.pending, xid)
	return a
}

// sent ends the writer's part in an attempt. After an error the receiver fails it.
func (c *client) sent(a *attempt, err error) {
	c.endWrite(1, a.request.Len(), err)
	c.letGo(a)
}

func (c *client) endWrite(messages, bytes int, err error) {
	if err == nil {
		c.config.Counters.Sent.Messages.Add(int64(messages))
		c.config.Counters.Sent.Bytes.Add(int64(bytes))
	} else if c.Err() == nil {
		c.config.Counters.Sent.Errors.Inc()
		c.abort(err)
	}
	c.writer.release()
}

func (c *client) letGo(a *attempt) {
	if a.holds.Add(-1) == 0 {
		c.slots.release()
		a.done <- struct{}{}
	}
}

func (c *client) receive() {
	var in io.Reader = newStream(c.writer.raw)
	if c.writer.sealer != nil {
		in = c.writer.sealer.tls
	}
	records, head := newRecordReader(in), make([]byte, headSize)
	for c.Err() == nil {
		if err := c.receiveOne(records, head); err != nil {
			c.receiveFailed(err)
		}
	}
	c.mu.Lock()
	unanswered := c.pending
	c.pending = nil
	c.mu.Unlock()
	for _, a := range unanswered {
		a.err = c.Err()
		c.letGo(a)
	}
}

func (c *client) receiveFailed(err error) {
	if errors.Is(err, io.EOF) {
		err = errServerClosed
	} else if c.Err() == nil {
		c.config.Counters.Received.Errors.Inc()
	}
	c.abort(err)
}

func (c *client) receiveOne(records *recordReader, head []byte) error {
	if err := records.begin(); err != nil {
		return err
	}
	n, err := records.fill(head)
	if err != nil {
		return err
	}
	head = head[:n]
	xid, isCall, ok := rpc.Peek(head)
	if !ok {
		return fmt.Errorf("%w: a record that is neither a call nor a reply", xdr.ErrMalformed)
	}
	if isCall {
		return c.receiveCallback(records, head)
	}
	a := c.take(xid)
	if a == nil {
		c.config.Counters.BadXIDs.Inc()
		return records.discard()
	}
	defer c.letGo(a)
	if start, length, found := locate(a.request, head); found {
		a.response, err = records.place(head, start, a.request.Into.Bytes[:length], a.request.ReplyRoom)
	} else {
		a.response.Body, err = records.rest(head, a.request.ReplyRoom)
	}
	if err != nil {
		c.receiveFailed(err)
		a.response, a.err = rpc.Response{}, c.Err()
		return nil
	}
	c.config.Counters.Received.Count(records.size)
	return nil
}

// locate finds the data that request.Into is for in the head of its reply, if there is some and it fits.
func locate(request *rpc.Request, head []byte) (start, length int, found bool) {
	if request.Into.Len() == 0 || request.Locate == nil {
		return 0, 0, false
	}
	results, ok := rpc.ResultsOffset(head)
	if !ok {
		return 0, 0, false
	}
	offset, ok := request.Locate(head[results:])
	if start = results + offset + xdr.Unit; !ok || start > len(head) {
		return 0, 0, false
	}
	announced := int64(binary.BigEndian.Uint32(head[start-xdr.Unit:]))
	return start, int(announced), announced > 0 && announced <= int64(request.Into.Len())
}

// receiveCallback never waits for the handler, which may itself be waiting for a reply.
func (c *client) receiveCallback(records *recordReader, head []byte) error {
	if c.config.Handler == nil || len(c.callbacks) == maxCallbacks {
		c.config.Counters.Received.Errors.Inc()
		c.config.Log.Debugf("dropped a call from %v", c.info.Remote)
		return records.discard()
	}
	call, err := records.rest(head, nil)
	if err != nil {
		return err
	}
	c.config.Counters.Received.Count(records.size)
	c.callbacks <- struct{}{}
	c.users.Go(func() {
		defer func() { <-c.callbacks }()
		defer call.Release()
		reply := c.config.Handler.Handle(c.life, rpc.Peer{Protocol: protocol, Addr: c.info.Remote}, call.Bytes)
		defer reply.Payload.Release()
		if len(reply.Head) > 0 && c.writer.acquire(c.life) == nil {
			c.endWrite(1, reply.Len(), c.writer.send(c.life, reply))
		}
	})
	return nil
}
