package rpc

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"rdmafs/internal/stats"
)

// sluggish takes so long over every probe.
type sluggish struct {
	Transport
	lag time.Duration
}

func (s sluggish) Start(ctx context.Context, request *Request) (Attempt, error) {
	if request.Urgent {
		select {
		case <-time.After(s.lag):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return s.Transport.Start(ctx, request)
}

func TestASaturatedServerIsReachedAndKept(t *testing.T) {
	const lag = 25 * time.Second
	inBubble(t, Config{}, func(t *testing.T, first *fakeServer, client *Client) {
		slow := newFakeServer()
		client.AddPath("slow", func(ctx context.Context, link *stats.Link, previous TransportInfo) (Transport, error) {
			transport, err := slow.dial(ctx, link, previous)
			return sluggish{transport, lag}, err
		})
		first.set(true, false)
		outcome := start(t.Context(), client, &Call{})
		var attempt *fakeAttempt
		select {
		case attempt = <-slow.calls:
		case <-time.After(time.Hour):
			t.Fatal("it never connected")
		}
		time.Sleep(lag)
		attempt.succeed()
		if synctest.Wait(); len(outcome) == 0 || <-outcome != nil || slow.dialCount() != 4 {
			t.Errorf("the call failed or still waits, after %d dials", slow.dialCount())
		}

		start(t.Context(), client, &Call{})
		(<-slow.calls).succeed()
		start(t.Context(), client, &Call{})
		attempt = <-slow.calls
		if time.Sleep(2*quietLimit + probeTimeout + time.Second); attempt.transport.Err() == nil {
			t.Error("the allowance outlasted a prompt reply")
		}
	})
}

func TestTheWaitForAConnectionGrowsOnlyWhenItRunsOut(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, _ *fakeServer, client *Client) {
		var dials atomic.Int32
		limits, server := make(chan time.Duration), newFakeServer()
		client.AddPath("host", func(ctx context.Context, link *stats.Link, previous TransportInfo) (Transport, error) {
			deadline, _ := ctx.Deadline()
			select {
			case limits <- time.Until(deadline) / time.Second:
			case <-ctx.Done():
			}
			switch dials.Add(1) {
			case 1:
				return nil, errors.New("refused")
			case 8:
				transport, err := server.dial(ctx, link, previous)
				time.AfterFunc(time.Second, func() { _ = transport.Close() })
				return transport, err
			}
			<-ctx.Done()
			return nil, ctx.Err()
		})
		var got []time.Duration
		for range 9 {
			got = append(got, <-limits)
		}
		if want := []time.Duration{5, 5, 10, 20, 40, 60, 60, 60, 5}; !slices.Equal(got, want) {
			t.Errorf("the waits were %d seconds, want %d", got, want)
		}
	})
}
