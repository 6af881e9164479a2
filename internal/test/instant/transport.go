package instant

import (
	"context"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	nfs3 "rdmafs/internal/nfs/v3"
	"rdmafs/internal/nfs/v3/nlm"
	nfs4 "rdmafs/internal/nfs/v4"
	"rdmafs/internal/rpc"
	"rdmafs/internal/stats"
)

// Mount returns an export of version "3" or "4.2" over the connections that dial makes. It ends with the test.
func Mount(t testing.TB, version string, dial rpc.Dialer) nfs.Ops {
	log := logrus.New()
	log.SetOutput(io.Discard)
	client, err := rpc.Dial(t.Context(), dial, rpc.Config{Flavor: rpc.AuthSys, Self: rpc.ProcessIdentity(), Timeout: time.Minute, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	var ops nfs.Ops
	if version != "3" {
		ops, err = nfs4.New(t.Context(), client, "/", nfs4.Config{Minor: 2, Owner: "instant"})
	} else if ops, err = nfs3.New(t.Context(), client, "root", nfs3.Config{}); err == nil {
		ops = nlm.New(ops, nlm.Config{Log: log})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ops.Close(context.Background()) })
	return ops
}

// Dial is an rpc.Dialer whose calls are answered before Start returns. It leaves a READ's buffer as it was.
func Dial(context.Context, *stats.Link, rpc.TransportInfo) (rpc.Transport, error) {
	t := &transport{}
	t.Context, t.end = context.WithCancel(context.Background())
	return t, nil
}

type transport struct {
	context.Context
	end context.CancelFunc
}

func (t *transport) Room() int               { return 1 }
func (t *transport) Info() rpc.TransportInfo { return rpc.TransportInfo{Protocol: "instant"} }
func (t *transport) Close() error            { t.end(); return nil }

func (t *transport) Start(_ context.Context, request *rpc.Request) (rpc.Attempt, error) {
	a := attempts.Get().(*attempt)
	a.call = append(append(a.call[:0], request.Head...), request.Tail...)
	reply, data := answer(request.ReplyRoom[:0], a.call)
	a.response = rpc.Response{Body: buf.Wrap(reply), Placed: data}
	return a, nil
}

type attempt struct {
	call     []byte
	response rpc.Response
}

var (
	attempts = sync.Pool{New: func() any { return new(attempt) }}
	answered = make(chan struct{})
)

func init() { close(answered) }

func (a *attempt) Done() <-chan struct{} { return answered }

func (a *attempt) Result() (rpc.Response, error) {
	defer attempts.Put(a)
	return a.response, nil
}
