package tcp

import (
	"context"
	"encoding/binary"
	"errors"
	"runtime"

	"rdmafs/internal/rpc"
)

const (
	// maxBatched is the largest call that is copied into a batch, and maxBatch the size at which a batch takes no more.
	maxBatched = 1024
	maxBatch   = 32 << 10
	// busyFrom is the number of calls in flight from which other callers are likely to be about to send.
	busyFrom = 4
)

// batch is small calls that go out in one system call, which costs far more than copying them does.
// The caller that starts a batch sends it, and others add to it until that caller has the socket.
type batch struct {
	records []byte
	calls   int
}

func (b *batch) add(message rpc.Message) {
	b.records = binary.BigEndian.AppendUint32(b.records, lastFragment|uint32(message.Len()))
	for _, part := range message.Parts() {
		b.records = append(b.records, part...)
	}
	b.calls++
}

// startBatched is Start for a small call that has its slot. It reports false if the batch is full.
func (c *client) startBatched(ctx context.Context, request *rpc.Request) (_ rpc.Attempt, batched bool, _ error) {
	c.mu.Lock()
	if len(c.open.records) >= maxBatch {
		c.mu.Unlock()
		return nil, false, nil
	}
	a, err := c.registerLocked(request, 1)
	if err != nil {
		c.mu.Unlock()
		c.slots.release()
		return nil, true, err
	}
	c.open.add(request.Message)
	first, busy := c.open.calls == 1, len(c.pending) >= busyFrom
	if first {
		c.users.Add(1)
	}
	c.mu.Unlock()
	if !first {
		return a, true, nil
	}
	defer c.users.Done()
	if busy {
		runtime.Gosched() // Callers that are ready to run can join.
	}
	if !c.sendBatch(ctx, a) {
		c.slots.release()
		return nil, true, ctx.Err()
	}
	return a, true, nil
}

// sendBatch reports false if ctx has ended and first's call, alone in the batch, has been taken back unsent.
// Any other batch whose sender leaves is sent in the background.
func (c *client) sendBatch(ctx context.Context, first *attempt) bool {
	if c.writer.acquire(ctx) != nil {
		if c.withdrawBatch(first) {
			return false
		}
		c.users.Go(func() {
			_ = c.writer.acquire(context.Background()) // It fails only when its context ends.
			c.closeBatch()
			c.batchSent(c.writer.sendRecords(context.Background(), c.sending.records))
		})
		return true
	}
	c.closeBatch()
	switch err := c.writer.sendRecords(ctx, c.sending.records); {
	case !errors.Is(err, errInterrupted):
		c.batchSent(err)
	case !c.writer.begun && c.sending.calls == 1 && c.take(first.request.XID) != nil:
		c.writer.release()
		return false
	default:
		c.users.Go(func() { c.batchSent(c.writer.finish()) })
	}
	return true
}

func (c *client) withdrawBatch(first *attempt) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.calls > 1 || c.pending[first.request.XID] != first {
		return false
	}
	delete(c.pending, first.request.XID)
	c.open = batch{records: c.open.records[:0]}
	return true
}

// closeBatch makes the open batch the one to send. The caller has the writer.
func (c *client) closeBatch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sending, c.open = c.open, batch{records: c.sending.records[:0]}
}

func (c *client) batchSent(err error) {
	c.endWrite(c.sending.calls, len(c.sending.records)-c.sending.calls*markSize, err)
}
