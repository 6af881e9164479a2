package verbs

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"rdmafs/internal/rdma"
	"rdmafs/internal/rdma/verbs/ibv"
	"rdmafs/internal/rdma/verbs/memlock"
)

// conn implements rdma.Conn. Callers post their own work. One goroutine takes the
// completions and tears the connection down, and another waits for a disconnect.
//
// Any failure closes stopping, after which nothing more is posted. done is closed only
// when the queue pair and every key are destroyed, so a caller whose memory the device
// may be using waits for done. freed is closed when nothing is left.
type conn struct {
	env    *environment
	config rdma.Config
	info   rdma.Info

	// These are set while connecting, in this order, and stay nil if that fails first.
	channel  *ibv.Channel
	id       *ibv.ID
	device   *device
	share    *memlock.Share // It is the server's if we have dialled, and otherwise the device's.
	pools    *receivePools
	seat     *seat
	ring     *arena
	cq       *ibv.CQ
	qp       *ibv.QP
	chain    *ibv.Chain
	receives *ibv.Receives
	inline   int
	canRead  bool
	// whenFreed, if set, is called last.
	whenFreed func()

	receiver                       rdma.Receiver
	started, stopping, done, freed chan struct{}
	lastReceive                    chan struct{}
	// muted stops delivery at once. Without it, messages that arrived before a failure are still delivered.
	muted atomic.Bool
	heard atomic.Bool
	// callers counts the calls that use the device outside mu. None is added once err is set.
	callers sync.WaitGroup
	monitor sync.WaitGroup

	mu    sync.Mutex
	state rdma.State
	err   error
	// room is signalled when the send queue drains or the connection fails.
	room      sync.Cond
	sends     sendQueue
	exposures map[rdma.Key]*exposure
	// unbound exposures have their bind posted with the next Send.
	unbound []*exposure
	// idleWindows is used in turn, so that a key comes round again as late as possible.
	idleWindows []*ibv.MW
	// nudges is how many are left to send, starting from the first Send.
	nudges     int
	nudgeTimer *time.Timer
}

func (e *environment) newConn(config rdma.Config) (*conn, error) {
	channel, err := newChannel()
	if err != nil {
		return nil, err
	}
	if config.Registered == nil {
		config.Registered = func() {}
	}
	if config.Copied == nil {
		config.Copied = func(int) {}
	}
	c := &conn{
		env: e, config: config, channel: channel, exposures: map[rdma.Key]*exposure{},
		started: make(chan struct{}), stopping: make(chan struct{}), done: make(chan struct{}), freed: make(chan struct{}),
		lastReceive: make(chan struct{}, 1),
	}
	c.room.L = &c.mu
	return c, nil
}

func (c *conn) Info() rdma.Info { return c.info }

func (c *conn) Done() <-chan struct{} { return c.done }

func (c *conn) State() rdma.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

func (c *conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *conn) Start(receiver rdma.Receiver) {
	c.receiver = receiver
	close(c.started)
}

func (c *conn) Abort(reason error) {
	if reason == nil {
		reason = rdma.ErrClosed
	}
	c.muted.Store(true)
	c.fail(reason)
}

func (c *conn) Close() error {
	c.Abort(rdma.ErrClosed)
	<-c.freed
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = rdma.Closed
	return nil
}

func (c *conn) fail(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.failLocked(reason)
}

// failLocked returns the first reason for which the connection ended.
func (c *conn) failLocked(reason error) error {
	if c.err == nil {
		c.err, c.state = reason, rdma.Failed
		close(c.stopping)
		c.room.Broadcast()
		c.cq.Interrupt()
		if c.nudgeTimer != nil {
			c.nudgeTimer.Stop()
		}
	}
	return c.err
}

// ended fails the connection and returns the first reason for which it ended.
func (c *conn) ended(reason error) error {
	c.fail(reason)
	return c.Err()
}

// enter keeps the device open until callers.Done.
func (c *conn) enter() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.callers.Add(1)
	}
	return c.err
}

func (c *conn) memoryWait() memlock.Wait {
	return memlock.Wait{Stop: c.stopping, Began: c.config.Shortage}
}

// establish hands the connection to its goroutines.
func (c *conn) establish() {
	c.mu.Lock()
	c.state = max(c.state, rdma.Established)
	c.mu.Unlock()
	c.monitor.Go(c.awaitDisconnect)
	go func() {
		select {
		case <-c.started:
			c.takeCompletions()
		case <-c.stopping:
		}
		c.free()
	}()
}

func (c *conn) awaitDisconnect() {
	for {
		event, err := c.channel.Next()
		switch {
		case err != nil:
		case event.Type == ibv.Disconnected:
			err = fmt.Errorf("%v closed it", c.info.Remote)
		case event.Type == ibv.DeviceRemoval:
			err = fmt.Errorf("%s was removed", c.info.Device)
		case event.Type == ibv.AddressChange:
			err = errors.New("its address moved to another interface")
		case event.Type == ibv.Rejected, event.Type == ibv.ConnectError, event.Type == ibv.Unreachable:
			err = fmt.Errorf("%v with status %d", event.Type, event.Status)
		default:
			continue
		}
		c.fail(fmt.Errorf("%w: %w", rdma.ErrLost, err))
		return
	}
}
