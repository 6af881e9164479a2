package rpc

import (
	"context"
	"time"
)

const (
	// memoryPause is the wait before a call asks again for locked memory that the kernel refused.
	memoryPause = 100 * time.Millisecond
	// credentialPause is the wait before a call asks again for a credential.
	credentialPause = 250 * time.Millisecond
)

// awaitSupply returns when the call should ask again for what it lacks: its Authenticator's credential, or locked memory.
// Nothing announces either, so one call polls until it is sent, and the others that lack the same sleep in line behind it.
func (x *exchange) awaitSupply(ctx context.Context, lack any, pause time.Duration) {
	found, _ := x.client.shortages.LoadOrStore(lack, make(chan struct{}, 1))
	line := found.(chan struct{})
	if x.polling == line {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		return
	}
	x.stopPolling()
	select {
	case line <- struct{}{}:
		x.polling = line
	case <-ctx.Done():
	}
}

// stopPolling lets the next call in line ask.
func (x *exchange) stopPolling() {
	if x.polling != nil {
		<-x.polling
		x.polling = nil
	}
}
