package rpcrdma

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"rdmafs/internal/buf"
	"rdmafs/internal/rdma"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/fastpath"
	"rdmafs/internal/stats"
	"rdmafs/internal/xdr"
)

// echo answers an order with the item that follows it, in the call's own memory.
func echo(_ context.Context, _ netip.AddrPort, call []byte) Message {
	d := xdr.NewDecoder(call)
	xid, _, size, _ := rpc.XID(d.Uint32()), d.Uint32(), int(d.Uint32()), d.Uint32()
	return Message{Head: okReply(xid, size), Payload: d.Rest()[:size]}
}

func echoOf(xid rpc.XID, size int) Request {
	return Request{Message: Message{Head: order(xid, size, 0), Payload: bytes.Clone(noise[:size])}, Into: make([]byte, size), MaxReply: 28}
}

func listenAndDial(t *testing.T, server, client Config) *Conn {
	checkBuffers(t)
	listener, err := Listen(anyPort, server)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return dialPublic(t, listener.Addr(), client)
}

func dialPublic(t *testing.T, server netip.AddrPort, config Config) *Conn {
	config.Provider = "iwarp"
	conn, err := Dial(t.Context(), server, config)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func publicScriptedServer(t *testing.T, config Config) (*script, *Conn) {
	return scriptedServerFor(t, func(server netip.AddrPort) *Conn { return dialPublic(t, server, config) })
}

func TestCall(t *testing.T) {
	conn := listenAndDial(t, Config{Handler: echo}, Config{})
	for _, c := range []struct{ size, into, placed int }{{0, 0, 0}, {101, 101, 0}, {9001, 9001, 9001}, {5, mib, 5}, {mib, mib, mib}, {9001, 0, 0}} {
		request := echoOf(1, c.size)
		if request.Into = make([]byte, c.into); c.into == 0 {
			request.MaxReply += xdr.Padded(c.size)
		}
		response, err := conn.Call(t.Context(), request)
		must(t, err)
		got := slices.Concat(response.Body, request.Into[:response.Placed], xdr.Pad(response.Placed))
		if response.Placed != c.placed || !bytes.Equal(got, slices.Concat(okReply(1, c.size), noise[:c.size], xdr.Pad(c.size))) {
			t.Errorf("%+v: wrong reply, with %d bytes placed", c, response.Placed)
		}
	}
	request := echoOf(1, 9000)
	request.Into = request.Into[:8000]
	_, err := conn.Call(t.Context(), request)
	wantError(t, err, ErrRefused)
	must(t, conn.Close())
	_, err = conn.Call(t.Context(), echoOf(1, 9000))
	wantError(t, err, ErrDisconnected)
}

func TestBadRequestsAreNotSent(t *testing.T) {
	conn := listenAndDial(t, Config{Handler: echo}, Config{})
	for _, c := range []struct {
		says  string
		spoil func(*Request)
	}{
		{"an RPC call", func(r *Request) { r.Head = nil }},
		{"an RPC call", func(r *Request) { r.Head = okReply(1) }},
		{"multiples of 4", func(r *Request) { r.Head = r.Head[:15] }},
		{"multiples of 4", func(r *Request) { r.Tail = noise[:1] }},
		{"MaxReply", func(r *Request) { r.MaxReply = 0 }},
		{"exceeds the limit", func(r *Request) { r.MaxReply = rpc.MaxMessage + 1 }},
		{"exceeds the limit", func(r *Request) { r.Payload = make([]byte, buf.MaxSize+1) }},
		{"exceeds the limit", func(r *Request) { r.Into = make([]byte, buf.MaxSize+1) }},
	} {
		request := echoOf(1, 9000)
		c.spoil(&request)
		if _, err := conn.Call(t.Context(), request); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %q", err, c.says)
		}
	}
	_, err := conn.Call(t.Context(), echoOf(1, 9000))
	must(t, err)
}

func TestAbandonedCallLeavesItsCallersMemoryAlone(t *testing.T) {
	const size = 9000
	before := buf.InUse()
	server, conn := publicScriptedServer(t, Config{})
	ctx, giveUp := context.WithCancel(t.Context())
	request, failed := echoOf(1, size), make(chan error)
	go func() {
		_, err := conn.Call(ctx, request)
		failed <- err
	}()
	call := server.next()
	giveUp()
	wantError(t, await(t, failed), context.Canceled)
	clear(request.Payload)

	pulled := make([]byte, size)
	must(t, server.Read(buf.Wrap(pulled), call.Reads[0].Chunk))
	must(t, server.Write(buf.Wrap(pulled), call.Writes[0]))
	call.Reads = nil
	server.say(call.Header, okReply(1, size))
	eventually(t, "its buffers are free", func() bool { return buf.InUse() <= before })
	if !bytes.Equal(pulled, noise[:size]) || !bytes.Equal(request.Into, make([]byte, size)) {
		t.Error("the server reached the caller's memory")
	}
	must(t, conn.transport().Err())
}

func TestHandlerOwnsItsCallAndKnowsItsPeer(t *testing.T) {
	calls, peers := make(chan []byte, 2), make(chan netip.AddrPort, 2)
	conn := listenAndDial(t, Config{Handler: func(ctx context.Context, peer netip.AddrPort, call []byte) Message {
		calls <- call
		peers <- peer
		return echo(ctx, peer, call)
	}}, Config{})
	for xid := range rpc.XID(2) {
		_, err := conn.Call(t.Context(), echoOf(xid, 9000))
		must(t, err)
	}
	if !bytes.Equal(<-calls, slices.Concat(order(0, 9000, 0), noise[:9000])) {
		t.Error("a later call overwrote the first")
	}
	if got, want := <-peers, conn.transport().Info().Local; got != want {
		t.Errorf("the peer is %v, want %v", got, want)
	}
}

func TestDialledHandlerAnswersTheServer(t *testing.T) {
	server, _ := publicScriptedServer(t, Config{Handler: echo})
	server.say(msg(1, 1), append(order(1, 4, 0), "ping"...))
	if got := server.next().body; !bytes.Equal(got, append(okReply(1, 4), "ping"...)) {
		t.Errorf("answered %x", got)
	}
}

func TestFastPath(t *testing.T) {
	var server, client Config
	var counters stats.Link
	*fastpath.OptionsOf(&server) = fastpath.Options{Handler: handlerFunc(fill)}
	*fastpath.OptionsOf(&client) = fastpath.Options{Counters: &counters}
	transport, err := fastpath.Transport(listenAndDial(t, server, client), nil)
	must(t, err)
	if roundTrip(t, transport, reading(1, 9000)).Placed != 9000 || counters.Shapes.WriteChunkReplies.Load() != 1 {
		t.Errorf("counted %s", counted(t, &counters))
	}

	fastpath.OptionsOf(&server).Admit = func(_, _ netip.AddrPort) error { return errors.New("not today") }
	listener, err := Listen(anyPort, server)
	must(t, err)
	defer listener.Close()
	transport, err = fastpath.Transport(Dial(t.Context(), listener.Addr(), Config{Provider: "iwarp"}))
	if wantError(t, err, rdma.ErrRejected); transport != nil {
		t.Error("a transport with an error")
	}
}

// Embedding promotes fields and methods that go doc does not show, and they would be frozen with the rest.
func TestHiddenPartsAddNothingToTheAPI(t *testing.T) {
	for _, hidden := range []reflect.Type{reflect.TypeFor[hiddenConfig](), reflect.TypeFor[hiddenConn]()} {
		if reflect.PointerTo(hidden).NumMethod() > 0 || slices.ContainsFunc(reflect.VisibleFields(hidden), reflect.StructField.IsExported) {
			t.Errorf("%v has an exported field or method", hidden)
		}
	}
}
