package tcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"rdmafs/internal/buf"
	"rdmafs/internal/rpc"
	"rdmafs/internal/stats"
	"rdmafs/internal/xdr"
)

func TestCallIsOneRecordWithPadding(t *testing.T) {
	transport, server := dialScripted(t, Config{})
	start(t, transport, &rpc.Request{XID: 1, Message: rpc.Message{Head: callOf(1), Payload: buf.Wrap([]byte("hello")), Tail: []byte("tail")}})
	if got, want := server.receive(), callOf(1, []byte("hello\x00\x00\x00tail")...); !bytes.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDataIsPlaced(t *testing.T) {
	for _, size := range []int{1, 5, headSize - 33, headSize - 32, headSize, 70001, 1 << 20} {
		for _, fragment := range []int{61, 4096, rpc.MaxMessage} {
			t.Run(fmt.Sprint(size, " in fragments of ", fragment), func(t *testing.T) {
				transport, server := dialScripted(t, Config{})
				request, data := requestOf(1), randomBytes(size)
				request.Into = buf.Wrap(make([]byte, size))
				request.Locate = func([]byte) (int, bool) { return 4, true }
				attempt := start(t, transport, request)
				head := replyTo(1, words(77, uint32(size))...)
				server.write(framed(slices.Concat(head, data, xdr.Pad(size), []byte("tail")), fragment))

				response := result(t, attempt)
				if response.Placed != size || !bytes.Equal(request.Into.Bytes, data) {
					t.Errorf("placed %d bytes, or the wrong ones", response.Placed)
				}
				if want := append(head, "tail"...); !bytes.Equal(response.Body.Bytes, want) {
					t.Errorf("body %x, want %x", response.Body.Bytes, want)
				}
			})
		}
	}
}

func TestLyingLengthPlacesNoMoreThanCameOrFits(t *testing.T) {
	transport, server := dialScripted(t, Config{})
	for _, c := range []struct{ announced, sent, placed int }{{100, 100, 0}, {64, 8, 8}, {1<<31 - 1, 8, 0}} {
		request := requestOf(1)
		request.Into, request.Locate = buf.Wrap(make([]byte, 64)), func([]byte) (int, bool) { return 0, true }
		attempt := start(t, transport, request)
		server.send(replyTo(1, append(words(uint32(c.announced)), randomBytes(c.sent)...)...))
		if got := result(t, attempt); got.Placed != c.placed || got.Body.Len() != 28+c.sent-c.placed {
			t.Errorf("%+v: placed %d and left %d", c, got.Placed, got.Body.Len())
		}
	}
}

func TestRepliesInAnyOrderAndUnknownXIDs(t *testing.T) {
	var counters stats.Link
	transport, server := dialScripted(t, Config{Counters: &counters})
	first, second := start(t, transport, requestOf(1)), start(t, transport, requestOf(2))
	if _, err := transport.Start(t.Context(), requestOf(2)); err == nil {
		t.Error("an XID was in flight twice")
	}
	server.write(framed(replyTo(99, randomBytes(50000)...), 3000))
	server.send(replyTo(2, 'b'))
	server.send(replyTo(2, 'x'))
	server.send(replyTo(1, 'a'))
	if a, b := result(t, first).Body.Bytes, result(t, second).Body.Bytes; a[24] != 'a' || b[24] != 'b' {
		t.Errorf("got %q and %q", a, b)
	}
	if n := counters.BadXIDs.Load(); n != 2 {
		t.Errorf("%d bad XIDs, want 2", n)
	}
}

var badStreams = map[string][]byte{
	"oversized":           words(lastFragment | (rpc.MaxMessage + 1)),
	"oversized in parts":  slices.Concat(words(8), callOf(5), words(rpc.MaxMessage-7)),
	"endless fragments":   make([]byte, 4*(maxFragments+1)),
	"shorter than an XID": framed([]byte{1, 2}, 4),
	"no direction":        framed(words(1, 7), 8),
	"another protocol":    []byte("GET / HTTP/1.1\r\n\r\n"),
}

func TestBadStreamEndsTheClient(t *testing.T) {
	for name, stream := range badStreams {
		t.Run(name, func(t *testing.T) {
			transport, server := dialScripted(t, Config{})
			attempt := start(t, transport, requestOf(1))
			server.write(stream)
			<-attempt.Done()
			if _, err := attempt.Result(); !errors.Is(err, rpc.ErrDisconnected) || !errors.Is(err, xdr.ErrMalformed) {
				t.Errorf("the attempt: %v", err)
			}
			if _, err := transport.Start(t.Context(), requestOf(2)); !errors.Is(err, rpc.ErrDisconnected) {
				t.Errorf("a later call: %v", err)
			}
		})
	}
}

func TestConnectionLostInsideAReply(t *testing.T) {
	transport, server := dialScripted(t, Config{})
	attempt, held := start(t, transport, requestOf(1)), buf.InUse()
	server.receive()
	server.write(framed(replyTo(1, randomBytes(9000)...), 9999)[:5000])
	server.Close()
	<-attempt.Done()
	if _, err := attempt.Result(); !errors.Is(err, rpc.ErrDisconnected) || buf.InUse() != held {
		t.Errorf("error %v, and %d bytes leaked", err, buf.InUse()-held)
	}
}

func TestCallersWaitInOrderAndMayLeave(t *testing.T) {
	transport, server := dialScripted(t, Config{})
	for xid := range rpc.XID(maxInFlight - 1) {
		start(t, transport, requestOf(xid))
		server.receive()
	}
	impatient, leave := context.WithCancel(t.Context())
	outcomes := make(chan error)
	for i, ctx := range []context.Context{t.Context(), impatient, t.Context(), t.Context()} {
		go func() {
			_, err := transport.Start(ctx, requestOf(rpc.XID(1000+i)))
			outcomes <- err
		}()
		eventually(t, "a caller waits", func() bool { return transport.Room() == -1-i })
	}
	leave()
	if err := <-outcomes; !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	urgent := requestOf(2000)
	urgent.Urgent = true
	start(t, transport, urgent)
	server.receive()
	server.send(replyTo(2000))
	for i, want := range []rpc.XID{1000, 1002} {
		server.send(replyTo(rpc.XID(i)))
		must(t, <-outcomes)
		if xid, _, _ := rpc.Peek(server.receive()); xid != want {
			t.Fatalf("call %d went, want %d", xid, want)
		}
	}
	transport.Close()
	if err := <-outcomes; !errors.Is(err, rpc.ErrDisconnected) {
		t.Errorf("the last waiter: %v", err)
	}
}

func TestCallerLeavesAFullSocketAndTheStreamStaysWhole(t *testing.T) {
	transport, server := dialScripted(t, Config{})
	must(t, transport.(*client).conn.SetWriteBuffer(64<<10))
	must(t, server.Conn.(*net.TCPConn).SetReadBuffer(64<<10))
	request := requestOf(1)
	request.Payload = buf.Wrap(randomBytes(1 << 20))
	ctx, leave := context.WithCancel(t.Context())
	begun := make([]byte, 12)
	go func() {
		_, _ = io.ReadFull(server, begun)
		leave()
	}()
	attempt, err := transport.Start(ctx, request)
	must(t, err)

	queued, leaveQueue := context.WithCancel(t.Context())
	go func() {
		for transport.Room() > maxInFlight-3 && queued.Err() == nil {
			runtime.Gosched()
		}
		leaveQueue()
	}()
	if _, err := transport.Start(queued, requestOf(2)); !errors.Is(err, context.Canceled) {
		t.Fatalf("a caller behind it: %v", err)
	}

	server.send(replyTo(1))
	eventually(t, "the early reply is read", func() bool { return transport.(*client).config.Counters.Received.Messages.Load() == 1 })
	select {
	case <-attempt.Done():
		t.Fatal("the attempt ended while its payload was still being sent")
	default:
	}
	rest := make([]byte, 1<<20)
	_, err = io.ReadFull(server, rest)
	must(t, err)
	result(t, attempt)
	start(t, transport, requestOf(3))
	if !bytes.Equal(rest, request.Payload.Bytes) || !bytes.Equal(server.receive(), callOf(3)) {
		t.Error("the stream is corrupt")
	}
}

func TestCallbacksAreBoundedAndDoNotHoldUpReplies(t *testing.T) {
	var counters stats.Link
	proceed := make(chan struct{})
	transport, server := dialScripted(t, Config{Counters: &counters, Handler: handlerFunc(func(ctx context.Context, call []byte) rpc.Message {
		<-proceed
		return echo(ctx, call)
	})})
	attempt := start(t, transport, requestOf(1))
	server.receive()
	for range maxCallbacks + 3 {
		server.send(callOf(1, 'c', 'a', 'l', 'l')) // The same XID as ours, in the other direction.
	}
	server.send(replyTo(1))
	result(t, attempt)
	close(proceed)
	for range maxCallbacks {
		if got := server.receive(); !bytes.Equal(got, replyTo(1, []byte("call")...)) {
			t.Fatalf("answer %x", got)
		}
	}
	if n := counters.Received.Errors.Load(); n != 3 {
		t.Errorf("%d dropped, want 3", n)
	}
}

func TestSourcePortIsKeptOrReplaced(t *testing.T) {
	addr := serve(t, echo, defaultLimits).Addr()
	// Below the ephemeral range, where no other test can take it in between.
	var first rpc.Transport
	port := uint16(15000)
	for first = dial(t, addr, Config{LocalPort: port}); first.Info().Local.Port() != port; first = dial(t, addr, Config{LocalPort: port}) {
		port++
	}
	result(t, start(t, first, requestOf(1)))
	if other := dial(t, addr, Config{LocalPort: port}); other.Info().Local.Port() == port {
		t.Error("two connections share a port")
	}
	first.Close()
	if again := dial(t, addr, Config{LocalPort: port}); again.Info().Local.Port() != port {
		t.Errorf("reconnected from %v, want port %d", again.Info().Local, port)
	}
}

func TestPrivilegedPort(t *testing.T) {
	addr := serve(t, echo, defaultLimits).Addr()
	check := func(t *testing.T) {
		transport, err := Dial(t.Context(), addr, Config{Privileged: true, LocalPort: 40000})
		if !MayBindPrivileged() {
			if !errors.Is(err, syscall.EACCES) {
				t.Errorf("got %v, want EACCES", err)
			}
			return
		}
		must(t, err)
		defer transport.Close()
		if port := transport.Info().Local.Port(); port < firstPrivileged || port > lastPrivileged {
			t.Errorf("source port %d", port)
		}
	}
	t.Run("as we are", check)
	t.Run("without capabilities", func(t *testing.T) {
		runtime.LockOSThread() // The thread ends with the test.
		var none [2]unix.CapUserData
		must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
		check(t)
	})
}

func FuzzRecordReader(f *testing.F) {
	f.Add(framed(replyTo(1, append(words(5), "hello\x00\x00\x00tail"...)...), 7))
	f.Add(framed(replyTo(1, append(words(2000), randomBytes(2000)...)...), 900))
	f.Fuzz(func(t *testing.T, stream []byte) {
		whole, placing := newRecordReader(bytes.NewReader(stream)), newRecordReader(bytes.NewReader(stream))
		request := &rpc.Request{Into: buf.Wrap(make([]byte, 3000)), Locate: func([]byte) (int, bool) { return 0, true }}
		if whole.begin() != nil || placing.begin() != nil {
			return
		}
		want, err := whole.rest(nil, nil)
		if err != nil {
			return
		}
		defer want.Release()
		head := make([]byte, headSize)
		n, err := placing.fill(head)
		must(t, err)
		if start, length, found := locate(request, head[:n]); found {
			got, err := placing.place(head[:n], start, request.Into.Bytes[:length], make([]byte, 40))
			must(t, err)
			defer got.Body.Release()
			tail := want.Bytes[min(want.Len(), start+xdr.Padded(length)):]
			if !bytes.HasPrefix(want.Bytes[start:], request.Into.Bytes[:got.Placed]) || !bytes.Equal(got.Body.Bytes, slices.Concat(want.Bytes[:start], tail)) {
				t.Error("placing changed the message")
			}
		}
	})
}
