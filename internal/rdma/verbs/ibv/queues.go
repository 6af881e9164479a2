package ibv

import (
	"runtime"
	"syscall"
	"unsafe"

	"rdmafs/internal/sys/clib"
)

// The types here are the hot path. Each keeps its C arguments in its own fields, pinned,
// so that a call allocates nothing. None of them is safe for concurrent use.

const (
	pollBatch = 32
	// Acknowledging takes a lock, so events are acknowledged in batches (ibv_get_cq_event(3)).
	acknowledgeBatch = 1024
)

// CQ is a completion queue with a channel of its own.
type CQ struct {
	*Notifier
	context        *Context
	channel, cq    uintptr
	unacknowledged uintptr

	pinner      runtime.Pinner
	args        [3]uintptr
	ignored     [2]uintptr
	completions [pollBatch]Completion
}

// NewCQ creates a queue that interrupts on the given vector.
func (c *Context) NewCQ(entries, vector int) (_ *CQ, err error) {
	q := &CQ{context: c}
	q.pinner.Pin(q)
	defer func() {
		if err != nil {
			q.Destroy()
		}
	}()
	if q.channel, err = lib.createChannel.create(uintptr(unsafe.Pointer(c))); err != nil {
		return nil, err
	}
	if q.Notifier, err = newNotifier(pointer[completionChannel](q.channel).fd); err != nil {
		return nil, err
	}
	if q.cq, err = lib.createCQ.create(uintptr(unsafe.Pointer(c)), uintptr(entries), 0, q.channel, uintptr(vector)); err != nil {
		return nil, err
	}
	return q, nil
}

// Handle identifies the queue in an AsyncEvent.
func (q *CQ) Handle() Handle { return Handle(q.cq) }

// Arm asks for one event at the next completion. Earlier completions must still be polled.
func (q *CQ) Arm() error {
	q.args = [3]uintptr{q.cq, 0}
	return check(clib.Invoke(q.context.notifyCQ, q.args[:2]))
}

// TakeEvent consumes the event that Arm asked for, if it has come.
func (q *CQ) TakeEvent() bool {
	q.args = [3]uintptr{q.channel, uintptr(unsafe.Pointer(&q.ignored[0])), uintptr(unsafe.Pointer(&q.ignored[1]))}
	if int32(clib.Invoke(lib.getCQEvent, q.args[:])) != 0 {
		return false
	}
	if q.unacknowledged++; q.unacknowledged == acknowledgeBatch {
		q.acknowledge()
	}
	return true
}

func (q *CQ) acknowledge() {
	lib.ackCQEvents.call(q.cq, q.unacknowledged)
	q.unacknowledged = 0
}

// Poll returns a batch of completions, valid until the next call, and whether more may be waiting.
func (q *CQ) Poll() (_ []Completion, more bool, _ error) {
	q.args = [3]uintptr{q.cq, pollBatch, uintptr(unsafe.Pointer(&q.completions))}
	n := int32(clib.Invoke(q.context.pollCQ, q.args[:]))
	if n < 0 {
		return nil, false, syscall.EIO
	}
	return q.completions[:n], n == pollBatch, nil
}

// Destroy frees the queue, after its queue pair.
func (q *CQ) Destroy() {
	if q.cq != 0 {
		q.acknowledge() // Or destroying would wait for ever.
		lib.destroyCQ.call(q.cq)
	}
	if q.Notifier != nil {
		q.Close()
	}
	if q.channel != 0 {
		lib.destroyChannel.call(q.channel)
	}
	q.pinner.Unpin()
}

// Invalidated returns the key that a received message revoked, or 0.
// rxe reports it with the kernel's flag instead of the library's.
func (c *Completion) Invalidated(vendor uint32) uint32 {
	if c.flags&completedWithInvalidate == 0 && (vendor != VendorRXE || c.flags&kernelWithInvalidate == 0) {
		return 0
	}
	return c.invalidated
}

func (s Status) String() string { return text(pointer[byte](lib.statusText.call(uintptr(s)))) }

// Handle identifies the queue pair in an AsyncEvent.
func (qp *QP) Handle() Handle { return Handle(unsafe.Pointer(qp)) }

// Fail moves the queue pair to the error state, which stops it and flushes its work.
func (qp *QP) Fail() error {
	attr := qpAttr{state: stateError}
	return check(lib.modifyQP.call(uintptr(unsafe.Pointer(qp)), uintptr(unsafe.Pointer(&attr)), modifyState))
}

// MaxChain is the most work that one Chain holds.
const MaxChain = 16

// Chain gathers work for a send queue, and posts it with one doorbell.
type Chain struct {
	qp     *QP
	length int

	pinner  runtime.Pinner
	args    [3]uintptr
	refused uintptr
	work    [MaxChain]Work
	buffers [MaxChain]Buffer
}

// NewChain returns an empty chain, which must be freed.
func (qp *QP) NewChain() *Chain {
	c := &Chain{qp: qp}
	c.pinner.Pin(c)
	c.args = [3]uintptr{uintptr(unsafe.Pointer(qp)), uintptr(unsafe.Pointer(&c.work)), uintptr(unsafe.Pointer(&c.refused))}
	return c
}

// Add appends work on a buffer, which may be empty. The result may be changed until Post.
func (c *Chain) Add(work Work, buffer Buffer) *Work {
	if buffer.Length > 0 { // To a card, a length of 0 can mean 2 GiB.
		c.buffers[c.length] = buffer
		work.buffers, work.bufferCount = &c.buffers[c.length], 1
	}
	added := &c.work[c.length]
	*added = work
	if c.length > 0 {
		c.work[c.length-1].next = added
	}
	c.length++
	return added
}

// Post posts the work and empties the chain. After an error some of it may be under way.
func (c *Chain) Post() error {
	err := check(clib.Invoke(c.qp.context.postSend, c.args[:]))
	for i := range c.length {
		if work := &c.work[i]; work.Opcode == OpBind {
			work.Window.Key = work.WindowKey
		}
	}
	c.length = 0
	return err
}

// Free unpins the chain.
func (c *Chain) Free() { c.pinner.Unpin() }

// Receives posts buffers to the receive queue of a QP, or to an SRQ.
type Receives struct {
	post function

	pinner  runtime.Pinner
	args    [3]uintptr
	refused uintptr
	work    receiveWork
	buffer  Buffer
}

func newReceives(post function, queue Handle) *Receives {
	r := &Receives{post: post}
	r.pinner.Pin(r)
	r.work = receiveWork{buffers: &r.buffer, bufferCount: 1}
	r.args = [3]uintptr{uintptr(queue), uintptr(unsafe.Pointer(&r.work)), uintptr(unsafe.Pointer(&r.refused))}
	return r
}

// NewReceives returns a poster, which must be freed.
func (qp *QP) NewReceives() *Receives { return newReceives(qp.context.postRecv, qp.Handle()) }

// NewReceives returns a poster, which must be freed. Several may post to one queue at once.
func (q *SRQ) NewReceives() *Receives { return newReceives(q.context.postSRQRecv, q.Handle()) }

// Post offers buffer for one message.
func (r *Receives) Post(id uint64, buffer Buffer) error {
	r.work.id, r.buffer = id, buffer
	return check(clib.Invoke(r.post, r.args[:]))
}

// Free unpins the poster.
func (r *Receives) Free() { r.pinner.Unpin() }

// NewSRQ is ibv_create_srq.
func (pd *PD) NewSRQ(receives int) (*SRQ, error) {
	attr := srqInitAttr{receives: uint32(receives), buffers: 1}
	srq, err := lib.createSRQ.create(uintptr(unsafe.Pointer(pd)), uintptr(unsafe.Pointer(&attr)))
	return pointer[SRQ](srq), err
}

// Handle identifies the queue in an AsyncEvent.
func (q *SRQ) Handle() Handle { return Handle(unsafe.Pointer(q)) }

// Destroy frees the queue, after its queue pairs.
func (q *SRQ) Destroy() { lib.destroySRQ.call(uintptr(unsafe.Pointer(q))) }
