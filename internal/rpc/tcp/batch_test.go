package tcp

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"rdmafs/internal/rpc"
)

func (c *client) batched() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open.calls
}

// lead starts a batch while the socket is taken, and returns how to make its caller leave.
func lead(t *testing.T, c *client, xid rpc.XID) (leave func() (rpc.Attempt, error)) {
	ctx, cancel := context.WithCancel(t.Context())
	var attempt rpc.Attempt
	outcome := make(chan error, 1)
	go func() {
		var err error
		attempt, err = c.Start(ctx, requestOf(xid))
		outcome <- err
	}()
	eventually(t, "the batch is open", func() bool { return c.batched() == 1 })
	return func() (rpc.Attempt, error) {
		cancel()
		err := <-outcome
		return attempt, err
	}
}

func TestABatchOutlivesItsSenderOnlyIfOthersHaveJoined(t *testing.T) {
	transport, server := dialScripted(t, Config{})
	c := transport.(*client)
	must(t, c.writer.acquire(t.Context()))
	if _, err := lead(t, c, 1)(); !errors.Is(err, context.Canceled) || c.Room() != maxInFlight-1 {
		t.Fatalf("a caller alone got %v, and left room for %d", err, c.Room())
	}
	leave := lead(t, c, 2)
	joined := start(t, transport, requestOf(3))
	abandoned, err := leave()
	must(t, err)
	c.writer.release()
	for _, xid := range []rpc.XID{2, 3} {
		if got := server.receive(); !bytes.Equal(got, callOf(xid)) {
			t.Fatalf("got %x, want call %d", got, xid)
		}
		server.send(replyTo(xid))
	}
	result(t, abandoned)
	result(t, joined)
	must(t, c.Close())
	if sent := &c.config.Counters.Sent; sent.Messages.Load() != 2 || sent.Bytes.Load() != 16 {
		t.Errorf("counted %d messages of %d bytes", sent.Messages.Load(), sent.Bytes.Load())
	}
}

func TestAnUnsentBatchFailsWithItsConnection(t *testing.T) {
	transport, server := dialScripted(t, Config{})
	c := transport.(*client)
	must(t, c.writer.acquire(t.Context()))
	leave := lead(t, c, 1)
	joined := start(t, transport, requestOf(2))
	server.Close()
	<-joined.Done()
	c.writer.release()
	first, err := leave()
	must(t, err)
	<-first.Done()
	for _, attempt := range []rpc.Attempt{first, joined} {
		if _, err := attempt.Result(); !errors.Is(err, rpc.ErrDisconnected) {
			t.Errorf("got %v", err)
		}
	}
}
