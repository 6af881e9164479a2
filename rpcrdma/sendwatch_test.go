package rpcrdma

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"rdmafs/internal/rdma"
)

type abortable struct {
	rdma.Conn
	aborted atomic.Bool
}

func (c *abortable) Abort(error) { c.aborted.Store(true) }

func TestAStuckSendEndsTheConnectionOnlyAfterItsCallerHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, stuck := &abortable{}, &send{}
		w := &sendWatch{conn: conn}
		ctx, leave := context.WithCancel(t.Context())
		w.begin(ctx, stuck)
		defer w.end(stuck)
		time.Sleep(time.Minute + time.Millisecond)
		leave()
		if time.Sleep(sendGrace); conn.aborted.Load() {
			t.Fatal("aborted within the grace")
		}
		if time.Sleep(sendGrace / sendChecks); !conn.aborted.Load() {
			t.Fatal("not aborted")
		}
	})
}
