package rig

import (
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// Proxy relays a loopback TCP port, which may carry iWARP, and fails on demand.
type Proxy struct {
	// Port is where it listens.
	Port string
	// Cuts counts the connections that CutAfter has ended.
	Cuts atomic.Int64

	host, target string
	// budget is how many more bytes may pass before a cut, if it is positive.
	budget atomic.Int64
	filter atomic.Pointer[Filter]

	mu       sync.Mutex
	listener net.Listener
	conns    map[net.Conn]bool
}

// Filter sees each run of bytes before it is relayed. It may change them, and drops them by returning false.
type Filter func(toServer bool, data []byte) bool

// NewProxy relays a free port of 127.0.0.1 to a port there, or to another loopback address and port, until the test ends.
func NewProxy(t testing.TB, target string) *Proxy { return NewProxyAt(t, "127.0.0.1", "0", target) }

// NewProxyAt is NewProxy on a given loopback address and port.
func NewProxyAt(t testing.TB, host, port, target string) *Proxy {
	if !strings.Contains(target, ":") {
		target = "127.0.0.1:" + target
	}
	p := &Proxy{Port: port, host: host, target: target, conns: map[net.Conn]bool{}}
	p.Up(t)
	t.Cleanup(p.Down)
	return p
}

// Up listens again after Down.
func (p *Proxy) Up(t testing.TB) {
	t.Helper()
	var listener net.Listener
	Relisten(t, func() (err error) {
		listener, err = net.Listen("tcp", net.JoinHostPort(p.host, p.Port))
		return err
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listener = listener
	_, p.Port, _ = net.SplitHostPort(listener.Addr().String())
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.connect(listener, client)
		}
	}()
}

// Down ends every connection and refuses new ones.
func (p *Proxy) Down() {
	p.mu.Lock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	p.mu.Unlock()
	p.Cut()
}

// Cut ends every connection.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		_ = conn.Close()
	}
	clear(p.conns)
}

// CutAfter ends every connection once so many more bytes have passed, in the middle of whatever they belong to.
func (p *Proxy) CutAfter(bytes int64) { p.budget.Store(bytes) }

// SetFilter sets the filter, or with nil removes it.
func (p *Proxy) SetFilter(filter Filter) { p.filter.Store(&filter) }

func (p *Proxy) connect(listener net.Listener, client net.Conn) {
	server, err := net.Dial("tcp", p.target)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && p.listener != listener {
		_ = server.Close()
	}
	if err != nil || p.listener != listener {
		_ = client.Close()
		return
	}
	p.conns[client], p.conns[server] = true, true
	go p.relay(client, server, true)
	go p.relay(server, client, false)
}

func (p *Proxy) relay(from, to net.Conn, toServer bool) {
	defer from.Close()
	defer to.Close()
	data := make([]byte, 64<<10)
	for {
		n, err := from.Read(data)
		if err != nil {
			return
		}
		if filter := p.filter.Load(); filter != nil && *filter != nil && !(*filter)(toServer, data[:n]) {
			continue
		}
		if left := p.budget.Add(-int64(n)); left <= 0 && left+int64(n) > 0 {
			_, _ = to.Write(data[:left+int64(n)])
			p.Cut()
			p.Cuts.Add(1)
			return
		}
		if _, err := to.Write(data[:n]); err != nil {
			return
		}
	}
}

// Relisten takes a port that was closed a moment ago. A child that another test has forked holds it until its exec.
func Relisten(t testing.TB, listen func() error) {
	t.Helper()
	var err error
	Eventually(t, "the port is free", func() bool {
		err = listen()
		return !errors.Is(err, syscall.EADDRINUSE)
	})
	Must(t, err)
}
