package rpcrdma

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"rdmafs/internal/rdma"
)

const (
	// sendGrace is how long a send may outlast its caller's patience.
	sendGrace = 2 * time.Second
	// sendChecks is how often the sends are looked at in that time.
	sendChecks = 4
)

// sendWatch ends the connection if a send is still stuck well after its caller has given up, since a send
// cannot be taken back. It has one timer for all the sends, which stops when there are none.
type sendWatch struct {
	conn rdma.Conn

	mu       sync.Mutex
	underWay []*send
	watching bool
}

type send struct {
	ctx context.Context
	// overdue counts the checks that have found ctx ended.
	overdue int
}

func (w *sendWatch) begin(ctx context.Context, s *send) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*s, w.underWay = send{ctx: ctx}, append(w.underWay, s)
	if !w.watching {
		w.watching = true
		time.AfterFunc(sendGrace/sendChecks, w.check)
	}
}

func (w *sendWatch) end(s *send) {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.Index(w.underWay, s)
	w.underWay = slices.Delete(w.underWay, i, i+1)
}

func (w *sendWatch) check() {
	stuck := false
	w.mu.Lock()
	for _, s := range w.underWay {
		if s.ctx.Err() != nil {
			s.overdue++
			stuck = stuck || s.overdue > sendChecks
		}
	}
	if w.watching = len(w.underWay) > 0; w.watching {
		time.AfterFunc(sendGrace/sendChecks, w.check)
	}
	w.mu.Unlock()
	if stuck {
		w.conn.Abort(fmt.Errorf("%w: the server has stopped taking messages", rdma.ErrTimedOut))
	}
}
