package attach

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"rdmafs/internal/options"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/service"
	"rdmafs/internal/rpc/tcp"
	"rdmafs/internal/server"
	"rdmafs/internal/test/rig"
)

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

// serve starts the built-in server, and returns its ports.
func serve(t *testing.T) (overTCP, overRDMA string) {
	s, err := server.Start(server.Config{Dir: t.TempDir()})
	rig.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return fmt.Sprint(s.TCPAddr().Port()), fmt.Sprint(s.RDMAAddr().Port())
}

// serveOnly starts a TCP server that rejects all but the given procedures.
func serveOnly(t *testing.T, procedures ...service.Procedure) uint16 {
	listener, err := tcp.Listen(anyPort, tcp.Config{Handler: service.New(procedures...)})
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().Port()
}

func closedPort(t *testing.T) string {
	proxy := rig.NewProxy(t, "0")
	proxy.Down()
	return proxy.Port
}

func newTarget(t *testing.T, source, format string, args ...any) (*Target, *test.Hook) {
	parsed, err := options.Parse(fmt.Sprintf("provider=iwarp,noresvport,"+format, args...))
	rig.Must(t, err)
	log, hook := test.NewNullLogger()
	log.SetLevel(logrus.InfoLevel)
	target, err := NewTarget(source, parsed.Server, log)
	rig.Must(t, err)
	return target, hook
}

func mustAttach(t *testing.T, target *Target) *Export {
	t.Helper()
	export, err := target.Attach(t.Context())
	rig.Must(t, err)
	t.Cleanup(func() { _ = export.Close(context.Background()) })
	return export
}

func null(program rpc.Program, version uint32) service.Procedure {
	return service.Procedure{Procedure: rpc.Procedure{Program: program, Version: version, Name: "NULL"}, Run: service.Null}
}

// rotateNames answers each question for an IPv4 address with the next of 127.0.0.1 to 127.0.0.nodes, and counts them.
func rotateNames(t *testing.T, nodes int32) *atomic.Int32 {
	var asked atomic.Int32
	answer := func(conn net.Conn) {
		defer conn.Close()
		var size uint16
		_ = binary.Read(conn, binary.BigEndian, &size)
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil || size == 0 {
			return
		}
		const header = 12
		end := header + slices.Index(query[header:], 0) + 5
		reply := slices.Concat(query[:2], []byte{0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[header:end])
		if query[end-3] == 1 { // An A record (RFC 1035 §3.2.2).
			reply[7] = 1
			reply = append(reply, 0xc0, header, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, byte((asked.Add(1)-1)%nodes+1))
		}
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	}
	usual := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = usual })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go answer(ours)
		return theirs, nil
	}}
	return &asked
}
