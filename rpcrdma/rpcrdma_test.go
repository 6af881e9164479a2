package rpcrdma

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"rdmafs/internal/buf"
	"rdmafs/internal/rdma"
	"rdmafs/internal/rdma/iwarp"
	"rdmafs/internal/rpc"
	"rdmafs/internal/stats"
	"rdmafs/internal/xdr"
)

func counted(t *testing.T, c *stats.Link) string {
	text, err := json.Marshal(&c.Shapes)
	must(t, err)
	var shapes map[string]int
	must(t, json.Unmarshal(text, &shapes))
	var names []string
	for name, n := range shapes {
		names = append(names, slices.Repeat([]string{name}, n)...)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestEveryShape(t *testing.T) {
	const revoked = " remote_invalidations"
	for _, c := range []struct {
		name string
		sizes
		item, replyTail, placed int
		shapes                  string
	}{
		{"small write", sizes{payload: 1001, tail: 8}, 0, 0, 0, "inline_calls inline_replies"},
		{"small read", sizes{into: 1001}, 1001, 8, 0, "inline_calls inline_replies"},
		{"write", sizes{payload: mib}, 0, 0, 0, "inline_replies read_chunk_calls" + revoked},
		{"odd write with a tail", sizes{payload: 70001, tail: 40}, 0, 0, 0, "inline_replies read_chunk_calls" + revoked},
		{"read", sizes{into: mib}, mib, 0, mib, "inline_calls" + revoked + " write_chunk_replies"},
		{"short odd read with a tail", sizes{into: mib}, 5, 40, 5, "inline_calls" + revoked + " write_chunk_replies"},
		{"empty read", sizes{into: mib}, 0, 0, 0, "inline_calls inline_replies" + revoked},
		{"write and read", sizes{payload: 9999, into: 9999}, 9999, 0, 9999, "read_chunk_calls" + revoked + " write_chunk_replies"},
		{"long call", sizes{head: 8000, payload: 9001, tail: 4}, 0, 0, 0, "inline_replies long_calls" + revoked},
		{"long reply", sizes{}, 0, 32000, 0, "inline_calls long_replies" + revoked},
		{"unused reply chunk", sizes{maxReply: 32000}, 0, 8, 0, "inline_calls inline_replies" + revoked},
		{"read with a long rest", sizes{into: mib}, mib - 1, 8000, 0, "inline_calls long_replies" + revoked},
		{"largest indivisible", sizes{payload: rpc.MaxMessage - 16, indivisible: true}, 0, rpc.MaxMessage - 28, 0, "long_calls long_replies" + revoked},
	} {
		t.Run(c.name, func(t *testing.T) {
			var client, server stats.Link
			calls := make(chan []byte, 1)
			listener := serve(t, settings{Counters: &server, Handler: handlerFunc(func(ctx context.Context, call []byte) rpc.Message {
				calls <- bytes.Clone(call)
				return fill(ctx, call)
			})}, defaultCapacity)
			transport := connect(t, listener.Addr(), settings{Counters: &client})
			request := &rpc.Request{
				XID: 7, Indivisible: c.indivisible, Into: buf.Wrap(make([]byte, c.into)), Locate: locateItem, MaxReply: max(c.maxReply, 28+c.replyTail),
				Message: rpc.Message{Head: append(order(7, c.item, c.replyTail), noise[:c.head]...), Payload: buf.Wrap(noise[1:][:c.payload]), Tail: noise[2:][:c.tail]},
			}
			response := roundTrip(t, transport, request)

			if !bytes.Equal(await(t, calls), flatten(request.Message)) {
				t.Error("the handler saw another call")
			}
			body := response.Body.Bytes
			got := flatten(rpc.Message{Head: body[:28], Payload: request.Into.Slice(0, response.Placed), Tail: body[28:]})
			want := flatten(rpc.Message{Head: okReply(7, c.item), Payload: buf.Wrap(noise[:c.item]), Tail: noise[:c.replyTail]})
			if response.Placed != c.placed || !bytes.Equal(got, want) {
				t.Errorf("wrong reply, with %d bytes placed", response.Placed)
			}
			if client.Credits.Load() != 64 || server.Credits.Load() != 64 || transport.Room() != 63 {
				t.Errorf("credits: %d and %d, room %d", client.Credits.Load(), server.Credits.Load(), transport.Room())
			}
			must(t, listener.Close())
			await(t, transport.Done())
			must(t, transport.Close()) // Only that waits for the credits to be given back.
			for _, side := range []*stats.Link{&client, &server} {
				if got := counted(t, side); got != c.shapes {
					t.Errorf("counted %q, want %q", got, c.shapes)
				}
				if side.Sent.Messages.Load() != 1 || side.Received.Messages.Load() != 1 ||
					side.Sent.Errors.Load()+side.Received.Errors.Load()+side.Credits.Load()+side.InFlight.Load() != 0 {
					t.Errorf("wrong counters: %+v", side)
				}
			}
			if up, down := client.Sent.Bytes.Load(), client.Received.Bytes.Load(); up != server.Received.Bytes.Load() ||
				down != server.Sent.Bytes.Load() || up < int64(request.Len()) || down < int64(len(want)) {
				t.Errorf("the client counts %d and %d bytes, the server %+v", up, down, &server)
			}
		})
	}
}

func TestReplyThatDoesNotFitIsRefusedAndTheConnectionLives(t *testing.T) {
	transport := connect(t, serve(t, settings{Handler: handlerFunc(fill)}, defaultCapacity).Addr(), settings{})
	for _, room := range []sizes{{maxReply: 100}, {maxReply: 8000}, {into: 8999}} {
		request := reading(1, 9000)
		request.Into, request.MaxReply = request.Into.Slice(0, room.into), room.maxReply
		_, err := finish(t, start(t, transport, request))
		wantError(t, err, ErrRefused)
	}
	roundTrip(t, transport, small(2))
}

func TestConfig(t *testing.T) {
	for says, config := range map[string]Config{
		"-1 credits": {Credits: -1}, "1025 credits": {Credits: 1025}, "of 512": {Inline: 512},
		"of 4097": {Inline: 4097}, "of 66560": {Inline: 66560}, "pigeon": {Provider: "pigeon"},
	} {
		config.Handler = echo
		_, dialErr := Dial(t.Context(), anyPort, config)
		_, listenErr := Listen(anyPort, config)
		for _, err := range []error{dialErr, listenErr} {
			if err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
	}
	if _, err := Listen(anyPort, Config{}); err == nil {
		t.Error("listening without a handler")
	}
	transport := connect(t, serve(t, settings{Handler: handlerFunc(fill), Inline: 8192, Credits: 2}, defaultCapacity).Addr(), settings{Inline: 65536})
	roundTrip(t, transport, small(1))
	if info := transport.Info(); info.InlineSend != 8192 || info.InlineReceive != 8192 || info.Provider != "iwarp" || transport.Room() != 2 {
		t.Errorf("negotiated %+v with room for %d", info, transport.Room())
	}
}

type absentProvider struct{ iwarp.Provider }

func (absentProvider) Dial(context.Context, netip.AddrPort, rdma.Config) (rdma.Conn, error) {
	return nil, rdma.ErrNoDevice
}

func TestDialTriesEachProvider(t *testing.T) {
	var refusing atomic.Bool
	listener := serve(t, settings{Handler: handlerFunc(fill), Admit: func(_, _ netip.AddrPort) error {
		if refusing.Load() {
			return errors.New("not today")
		}
		return nil
	}}, defaultCapacity)
	config, _ := settings{}.complete()
	candidates := []rdma.Provider{absentProvider{}, iwarp.Provider{}}
	transport, err := dial(t.Context(), candidates, listener.Addr(), config)
	must(t, err)
	must(t, transport.Close())
	refusing.Store(true)
	_, err = dial(t.Context(), candidates, listener.Addr(), config)
	if wantError(t, err, rdma.ErrNoDevice, rdma.ErrRejected); strings.Contains(err.Error(), "\n") {
		t.Errorf("more than one line: %v", err)
	}
}

// scarce is a connection with locked memory for one exposure at a time, and for small transfers only.
type scarce struct {
	rdma.Conn
	memory *semaphore.Weighted
}

type scarceWindow struct {
	rdma.Window
	memory *semaphore.Weighted
}

func (s scarce) Info() rdma.Info {
	info := s.Conn.Info()
	info.MaxExposure = 100000
	return info
}

func (s scarce) Expose(ctx context.Context, regions []rdma.Region) error {
	if err := s.memory.Acquire(ctx, 1); err != nil {
		return err
	}
	err := s.Conn.Expose(ctx, regions)
	regions[0].Window = scarceWindow{regions[0].Window, s.memory}
	return err
}

func (w scarceWindow) Revoke(written int) error {
	defer w.memory.Release(1)
	return w.Window.Revoke(written)
}

func TestManyCallersShareScarceMemoryAndCredits(t *testing.T) {
	listener := serve(t, settings{Handler: handlerFunc(fill), Credits: 5}, defaultCapacity)
	config, _ := settings{}.complete()
	conn, err := iwarp.Provider{}.Dial(t.Context(), listener.Addr(), scriptConfig(linuxOffer))
	must(t, err)
	transport := newRequester(scarce{conn, semaphore.NewWeighted(1)}, config)
	defer transport.Close()

	var callers errgroup.Group
	callers.SetLimit(20)
	for i := range 400 {
		callers.Go(func() error {
			size := 4000 + 37*i
			request := reading(rpc.XID(i), size)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if i%3 == 0 {
				go cancel()
			}
			attempt, err := transport.Start(ctx, request)
			if errors.Is(err, context.Canceled) {
				return nil
			} else if err != nil {
				return err
			}
			<-attempt.Done()
			response, err := attempt.Result()
			defer response.Body.Release()
			if got := append(request.Into.Bytes[:response.Placed], response.Body.Bytes[min(28, response.Body.Len()):]...); err == nil && !bytes.HasPrefix(got, noise[:size]) {
				return fmt.Errorf("call %d read the wrong bytes", i)
			}
			return err
		})
	}
	must(t, callers.Wait())
	if transport.Room() != 4 || config.Counters.InFlight.Load() != 0 {
		t.Errorf("room for %d and %d in flight, when all is quiet", transport.Room(), config.Counters.InFlight.Load())
	}
	_, err = transport.Start(t.Context(), reading(1, 100001))
	wantError(t, err, rdma.ErrLockedMemory)
}

func TestTrace(t *testing.T) {
	var text bytes.Buffer
	log := logrus.New()
	log.SetOutput(&text)
	transport := connect(t, serve(t, settings{Handler: handlerFunc(fill)}, defaultCapacity).Addr(), settings{Log: log})
	if roundTrip(t, transport, small(1)); text.Len() > 0 {
		t.Errorf("logged %q below trace level", &text)
	}
	log.SetLevel(logrus.TraceLevel)
	roundTrip(t, transport, reading(0xabc, 9000))
	for _, want := range []string{
		"sending xid=0x00000abc vers=1 credits=64 RDMA_MSG write=[0x", "received xid=0x00000abc", "+9000]",
		"hex=00000abc00000001000000400000000000000000000000010000000", "invalidate=0x",
	} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("no %q in:\n%s", want, &text)
		}
	}
}

// workload returns a function that makes one round trip, against a handler that does no work.
func workload(t testing.TB, transport rpc.Transport, xid rpc.XID, s sizes) func() {
	payload, into := buf.Get(s.payload), buf.Get(s.into)
	copy(payload.Bytes, noise)
	t.Cleanup(func() { payload.Release(); into.Release() })
	request := &rpc.Request{
		XID: xid, Message: rpc.Message{Head: order(xid, s.into, 0), Payload: payload},
		Into: into, Locate: locateItem, MaxReply: 28, Indivisible: s.indivisible,
	}
	return func() {
		attempt, err := transport.Start(context.Background(), request)
		must(t, err)
		<-attempt.Done()
		response, err := attempt.Result()
		must(t, err)
		response.Body.Release()
	}
}

func idleServer(t testing.TB) rpc.Transport {
	return connect(t, serve(t, settings{Handler: handlerFunc(func(_ context.Context, call []byte) rpc.Message {
		d := xdr.NewDecoder(call)
		xid, _, item := rpc.XID(d.Uint32()), d.Uint32(), int(d.Uint32())
		head := xdr.NewEncoder(28)
		for _, word := range [...]uint32{uint32(xid), rpc.DirectionReply, 0, 0, 0, 0, uint32(item)} {
			head.Uint32(word)
		}
		return rpc.Message{Head: head.Bytes(), Payload: buf.Wrap(noise[:item])}
	})}, defaultCapacity).Addr(), settings{})
}

func TestAllocationsDoNotGrowWithThePayload(t *testing.T) {
	transport := idleServer(t)
	for _, indivisible := range []bool{false, true} {
		const runs = 30
		measure := func(size int) (count, bytes uint64) {
			call := workload(t, transport, 1, sizes{payload: size, into: size, indivisible: indivisible})
			call()
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for range runs {
				call()
			}
			runtime.ReadMemStats(&after)
			return (after.Mallocs - before.Mallocs) / runs, (after.TotalAlloc - before.TotalAlloc) / runs
		}
		few, _ := measure(8192)
		if many, bytes := measure(mib); many > few+4 || bytes > 8192 {
			t.Errorf("%d allocations for 8 KiB, but %d of %d bytes for 1 MiB", few, many, bytes)
		}
	}
}

// The client and the server share the process, so the figures cover both.
func BenchmarkRoundTrip(b *testing.B) {
	for _, c := range []struct {
		name string
		sizes
	}{{"small", sizes{}}, {"read1MiB", sizes{into: mib}}, {"write1MiB", sizes{payload: mib}}} {
		for _, depth := range []int{1, 8} {
			b.Run(fmt.Sprintf("%s/depth%d", c.name, depth), func(b *testing.B) {
				transport := idleServer(b)
				b.SetBytes(int64(c.payload + c.into))
				b.ReportAllocs()
				var callers errgroup.Group
				var started atomic.Int64
				b.ResetTimer()
				for xid := range rpc.XID(depth) {
					call := workload(b, transport, xid, c.sizes)
					callers.Go(func() error {
						for started.Add(1) <= int64(b.N) {
							call()
						}
						return nil
					})
				}
				must(b, callers.Wait())
			})
		}
	}
}
