package rpcrdma

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"rdmafs/internal/buf"
	"rdmafs/internal/rdma"
	"rdmafs/internal/rdma/providers"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/fastpath"
	"rdmafs/internal/xdr"
)

// Conn is a client's connection to a server. Its methods may be called concurrently.
type Conn struct{ hiddenConn }

type hiddenConn = fastpath.Conn

// Dial connects to a server. ctx bounds only the connecting.
func Dial(ctx context.Context, server netip.AddrPort, config Config) (*Conn, error) {
	settings, err := config.settings().complete()
	if err != nil {
		return nil, err
	}
	candidates := providers.All()
	if config.Provider != "" {
		provider, err := providers.ByName(config.Provider)
		if err != nil {
			return nil, err
		}
		candidates = []rdma.Provider{provider}
	}
	transport, err := dial(ctx, candidates, server, settings)
	if err != nil {
		return nil, err
	}
	return &Conn{fastpath.NewConn(transport)}, nil
}

func dial(ctx context.Context, candidates []rdma.Provider, server netip.AddrPort, config settings) (rpc.Transport, error) {
	wanted := config.connection(config.Credits+reverseCredits, func(info rdma.Info) bool { return info.RemoteInvalidation })
	var failures error
	for _, provider := range candidates {
		conn, err := provider.Dial(ctx, server, wanted)
		switch {
		case err == nil:
			return newRequester(conn, config), nil
		case len(candidates) == 1:
			failures = err
		case failures == nil:
			failures = fmt.Errorf("%s: %w", provider.Name(), err)
		default:
			failures = fmt.Errorf("%w; %s: %w", failures, provider.Name(), err)
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil, failures
}

func (c *Conn) transport() rpc.Transport {
	transport, _ := fastpath.Transport(c, nil)
	return transport
}

// Close ends the connection. Its calls fail with [ErrDisconnected].
func (c *Conn) Close() error { return c.transport().Close() }

// Call sends a request once the server has a credit for it, and waits for the reply.
// The calls in flight on a connection must have different XIDs.
//
// If ctx ends first, Call returns its error. The call may still run, and keeps its XID and its
// credit until the reply comes. If the server has stopped taking messages, the connection ends instead.
// The server never has access to the request's own memory, which may be reused as soon as Call returns.
func (c *Conn) Call(ctx context.Context, request Request) (Response, error) {
	staged, err := request.stage()
	if err != nil {
		return Response{}, err
	}
	attempt, err := c.transport().Start(ctx, staged)
	if err != nil {
		unstage(staged)
		return Response{}, err
	}
	select {
	case <-attempt.Done():
	case <-ctx.Done():
		// Revoking now would make the server's transfer end the connection (RFC 8166 §4.4.1).
		go func() {
			<-attempt.Done()
			late, _ := attempt.Result()
			late.Body.Release()
			unstage(staged)
		}()
		return Response{}, ctx.Err()
	}
	defer unstage(staged)
	response, err := attempt.Result()
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Release()
	return Response{Body: bytes.Clone(response.Body.Bytes), Placed: copy(request.Into, staged.Into.Bytes[:response.Placed])}, nil
}

// stage checks the request, and gives it buffers that can outlast its caller.
func (r Request) stage() (*rpc.Request, error) {
	xid, isCall, _ := rpc.Peek(r.Head)
	switch largest := max(r.wrap().Len(), len(r.Into), r.MaxReply); {
	case !isCall:
		return nil, errors.New("the request's Head does not start an RPC call")
	case len(r.Head)%xdr.Unit != 0 || len(r.Tail)%xdr.Unit != 0:
		return nil, fmt.Errorf("the request's Head and Tail have %d and %d bytes, not multiples of %d", len(r.Head), len(r.Tail), xdr.Unit)
	case r.MaxReply <= 0:
		return nil, fmt.Errorf("the request's MaxReply is %d; set it to the size of the largest reply", r.MaxReply)
	case largest > rpc.MaxMessage:
		return nil, errTooLarge(largest)
	}
	staged := &rpc.Request{XID: xid, Message: rpc.Message{Head: r.Head, Payload: buf.Clone(r.Payload), Tail: r.Tail}, MaxReply: r.MaxReply}
	if len(r.Into) > 0 {
		staged.Into = buf.Get(len(r.Into))
	}
	return staged, nil
}

func unstage(r *rpc.Request) {
	r.Payload.Release()
	r.Into.Release()
}
