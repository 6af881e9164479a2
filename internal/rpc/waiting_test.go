package rpc

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// ticketed counts how often it is asked, and has a credential only when told to.
type ticketed struct {
	Authenticator
	asked atomic.Int32
	valid atomic.Bool
}

func (a *ticketed) Seal(ctx context.Context, on Connection, call *Call, request *Request) (Opener, error) {
	if a.asked.Add(1); !a.valid.Load() {
		return nil, ErrNoCredential
	}
	return a.Authenticator.Seal(ctx, on, call, request)
}

func TestOneOfManyCallersPollsForACredential(t *testing.T) {
	inBubble(t, Config{}, func(t *testing.T, server *fakeServer, client *Client) {
		const callers = 1000
		auth := &ticketed{Authenticator: Anonymous}
		killed, kill := context.WithCancel(t.Context())
		polling := start(killed, client, &Call{Auth: auth})
		synctest.Wait()
		inLine := start(killed, client, &Call{Auth: auth})
		var outcomes []<-chan error
		for range callers {
			outcomes = append(outcomes, start(t.Context(), client, &Call{Auth: auth}))
		}
		synctest.Wait()
		kill()
		if first, second := <-polling, <-inLine; !errors.Is(first, ErrUnsent) || !errors.Is(second, ErrUnsent) {
			t.Fatalf("the killed callers got %v and %v", first, second)
		}
		synctest.Wait()
		auth.asked.Store(0)
		if time.Sleep(100*credentialPause + time.Millisecond); auth.asked.Load() != 100 {
			t.Errorf("asked %d times in 100 pauses", auth.asked.Load())
		}
		auth.valid.Store(true)
		var sent []*fakeAttempt
		for range callers { // None waits for another's reply.
			sent = append(sent, <-server.calls)
		}
		for _, attempt := range sent {
			attempt.succeed()
		}
		for _, outcome := range outcomes {
			if err := <-outcome; err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestEachCallHasItsOwnDeadline(t *testing.T) {
	inBubble(t, Config{Timeout: 10 * time.Second}, func(t *testing.T, server *fakeServer, client *Client) {
		start(t.Context(), client, &Call{})
		answered := <-server.calls
		time.Sleep(4 * time.Second)
		start(t.Context(), client, &Call{})
		unanswered, sent := <-server.calls, time.Now()
		time.Sleep(time.Second)
		start(t.Context(), client, &Call{})
		answered.succeed()
		<-unanswered.transport.Done()
		if synctest.Wait(); time.Since(sent) != 10*time.Second || client.config.Stats.Timeouts.Load() != 1 {
			t.Errorf("%d timeouts after %v", client.config.Stats.Timeouts.Load(), time.Since(sent))
		}
	})
}
