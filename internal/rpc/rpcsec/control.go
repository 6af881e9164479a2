package rpcsec

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/gss"
	"rdmafs/internal/xdr"
)

// maxToken bounds the server's half of a handshake, which has no ticket in it.
const maxToken = 2048

// creation seals the call that makes a context, and keeps the verifier of its reply until there is a key to check it with.
type creation struct {
	rpc.Unchecked
	flavor   rpc.Flavor
	verifier rpc.Auth
}

func (c *creation) Flavor() rpc.Flavor { return c.flavor }

func (c *creation) Seal(_ context.Context, _ rpc.Connection, call *rpc.Call, request *rpc.Request) (rpc.Opener, error) {
	e := rpc.BeginCall(call, request)
	encodeCredential(&e, c.flavor, create, 0, nil)
	rpc.Auth{Flavor: rpc.AuthNone}.Encode(&e)
	request.Head = append(e.Bytes(), call.Args...)
	return c, nil
}

func (c *creation) Open(verifier rpc.Auth, results []byte, refusal error) ([]byte, error) {
	c.verifier = rpc.Auth{Flavor: verifier.Flavor, Body: bytes.Clone(verifier.Body)}
	return results, refusal
}

// created is rpc_gss_init_res.
type created struct {
	handle, token []byte
	status        gss.Status
	window        uint32
}

func decodeCreated(d *xdr.Decoder) (c created) {
	c.handle = bytes.Clone(d.Opaque(maxHandle))
	c.status = gss.Status{Major: d.Uint32(), Minor: d.Uint32()}
	c.window = d.Uint32()
	c.token = bytes.Clone(d.Opaque(maxToken))
	if c.status.Major == 0 && c.window == 0 {
		d.Failf("a sequence window of 0")
	}
	return c
}

// associate gives the server a ticket (RFC 2203 §5.2). Kerberos needs one round trip.
func (a *Authenticator) associate(on rpc.Caller, null rpc.Procedure, ticket *Ticket) (*association, error) {
	var args xdr.Encoder
	args.Opaque(ticket.Token)
	sealer := &creation{flavor: a.config.Flavor}
	reply, err := on.Call(a.life, &rpc.Call{Procedure: null, Auth: sealer, Args: args.Bytes(), MaxResults: rpc.MaxAuthBody + maxToken})
	if denial, denied := errors.AsType[*rpc.AuthError](err); denied {
		return nil, a.config.Mechanism.Refused(gss.Status{}, denial.Error())
	} else if err != nil {
		return nil, err
	}
	defer reply.Release()
	result := decodeCreated(&reply.Decoder)
	if err := reply.Err(); err != nil {
		return nil, a.config.Mechanism.Refused(gss.Status{}, err.Error())
	}
	if result.status.Major != 0 {
		return nil, a.config.Mechanism.Refused(result.status, fmt.Sprintf("GSS status %#x, minor %d", result.status.Major, int32(result.status.Minor)))
	}
	keys, err := ticket.Finish(result.token)
	if err != nil {
		return nil, err
	}
	if err := verifyNumber(keys, sealer.verifier, result.window); err != nil {
		a.config.Stats.BadVerifiers.Inc()
		return nil, a.config.Mechanism.Refused(gss.Status{}, "its answer does not verify: "+err.Error())
	}
	return &association{
		flavor: a.config.Flavor, null: null, handle: result.handle, keys: keys,
		window: newWindow(result.window), expires: ticket.Expires.Add(-expiryMargin),
	}, nil
}

// destruction seals the call that ends a context (RFC 2203 §5.4). Nothing in its reply is used.
type destruction struct{ *association }

func (d destruction) Flavor() rpc.Flavor { return d.flavor }

func (d destruction) Seal(_ context.Context, _ rpc.Connection, call *rpc.Call, request *rpc.Request) (rpc.Opener, error) {
	sequence, full := d.window.take()
	if full != nil {
		return nil, errors.New("the context is in use")
	}
	return farewell{d.seal(destroy, sequence, call, request)}, nil
}

type farewell struct{ *sealed }

func (farewell) Open(rpc.Auth, []byte, error) ([]byte, error) { return nil, nil }

// end has the server forget the context. If that fails, it expires with its ticket.
func (a *association) end(ctx context.Context, on rpc.Caller) {
	if reply, err := on.Call(ctx, &rpc.Call{Procedure: a.null, Auth: destruction{a}}); err == nil {
		reply.Release()
	}
}
