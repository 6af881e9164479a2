package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"rdmafs/internal/rdma"
	"rdmafs/internal/rdma/verbs/ibv"
)

const (
	resolveTimeout = 3 * time.Second
	// connectTimeout cuts short InfiniBand's own retries, which last for minutes, unless the caller has a deadline.
	connectTimeout = 20 * time.Second
	maxAttempts    = 3
)

// Dial implements rdma.Provider.
func (p Provider) Dial(ctx context.Context, server netip.AddrPort, config rdma.Config) (rdma.Conn, error) {
	if err := cmp.Or(ctx.Err(), checkConfig(config)); err != nil {
		return nil, err
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(connectTimeout)
	}
	limited, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	a := p.environment().takeAttempt(server, config)
	select {
	case <-a.done:
		if a.err == nil {
			a.conn.reportTo(config)
		}
		return a.conn, a.err
	case <-limited.Done():
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		a.abandon()
		return nil, fmt.Errorf("connecting to %v: %w", server, ctx.Err())
	}
	a.leave(config.Persistence)
	return nil, fmt.Errorf("%w (%w)", explainConnect(server, syscall.ETIMEDOUT), limited.Err())
}

func (e *environment) dial(ctx context.Context, server netip.AddrPort, config rdma.Config) (*conn, error) {
	for attempt := 1; ; attempt++ {
		c, err := e.newConn(config)
		if err != nil {
			return nil, err
		}
		if err = c.connect(ctx, server); err == nil {
			return c, nil
		}
		c.free()
		// The removal of a device that cannot cut its users off, such as rxe, waits for this.
		ibv.CloseRemovedDevices()
		if !suitsAnotherTry(err) || attempt == maxAttempts {
			return nil, err
		}
	}
}

// suitsAnotherTry is true if the number of the queue pair or the port was an unlucky choice. Over siw the connection
// manager picks the port without asking TCP, where an earlier connection may still hold it in TIME_WAIT.
func suitsAnotherTry(err error) bool {
	return errors.Is(err, errStale) || errors.Is(err, syscall.EADDRNOTAVAIL)
}

func (c *conn) connect(ctx context.Context, server netip.AddrPort) error {
	if err := c.resolveAddress(ctx, server); err != nil {
		return err
	}
	if err := c.id.ResolveRoute(resolveTimeout); err != nil {
		return explainResolve(server.Addr(), err)
	}
	if _, err := c.expect(ctx, server, ibv.RouteResolved); err != nil {
		return err
	}
	terms, err := c.prepare(ctx, new(receivePools))
	if err != nil {
		return err
	}
	c.share = c.device.share.Peer(server)
	if err := c.id.Connect(terms); err != nil {
		return explainConnect(server, err)
	}
	event, err := c.expect(ctx, server, ibv.Established)
	if err != nil {
		return err
	}
	c.info.Local, c.info.PeerData = c.id.Local(), event.Terms.PrivateData
	c.info.MaxConnections = c.env.budget.MostConnections(func(allowance int) int {
		return fitSizes(c.config, c.device.attr, allowance, false).cost()
	})
	c.canRead = event.Terms.ReadsStarted > 0
	if c.device.iwarp {
		c.nudges = maxNudges
	}
	c.establish()
	return nil
}

// resolveAddress binds the connection to the device that reaches server.
func (c *conn) resolveAddress(ctx context.Context, server netip.AddrPort) (err error) {
	if c.id, err = c.channel.NewID(); err != nil {
		return explainNoChannel(err)
	}
	source := c.config.Source
	if err = c.id.ResolveAddress(source, server, resolveTimeout); err != nil {
		err = explainResolve(server.Addr(), err)
	} else if _, err = c.expect(ctx, server, ibv.AddressResolved); err == nil && c.id.Context == nil {
		err = explainNoRoute(server.Addr())
	}
	if source.IsValid() && errors.Is(err, rdma.ErrNoDevice) {
		return explainSource(source, server.Addr())
	}
	return err
}

// explainSource covers a source address from which no usable device reaches host.
func explainSource(source, host netip.Addr) error {
	if _, err := Devices(); err != nil {
		return err
	}
	return fmt.Errorf("%w: none has the address %v and a route to %v; compare `rdma link` and `ip route get %[3]v from %[2]v`", rdma.ErrNoDevice, source, host)
}

// expect takes the next event, which must be of the wanted type.
func (c *conn) expect(ctx context.Context, peer netip.AddrPort, want ibv.EventType) (ibv.Event, error) {
	stop := context.AfterFunc(ctx, c.channel.Interrupt)
	event, err := c.channel.Next()
	switch {
	case !stop():
		return event, ctx.Err()
	case err != nil:
		return event, explainConnect(peer, err)
	case event.Type != want:
		return event, explainEvent(peer, event)
	}
	return event, nil
}
