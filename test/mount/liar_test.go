package mount

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"rdmafs/internal/rpc"
	"rdmafs/internal/test/rig"
	"rdmafs/internal/xdr"
)

const (
	lastFragment = 1 << 31
	fileSize     = 300_000
)

var order = binary.BigEndian

// answer is a call and the server's true reply, without their record marks.
type answer struct {
	procedure   uint32
	args, reply []byte
	then        sequel
}

// sequel is what becomes of the connection once a reply has been sent.
type sequel uint8

const (
	carryOn sequel = iota
	hangUp
	fallSilent
)

// spoiler returns what to send in place of a reply, record marks and all, or nil to leave it alone.
type spoiler func(a *answer) []byte

func record(parts ...[]byte) []byte {
	message := slices.Concat(parts...)
	return append(order.AppendUint32(nil, lastFragment|uint32(len(message))), message...)
}

func readRecord(from io.Reader) ([]byte, error) {
	var mark uint32
	if err := binary.Read(from, order, &mark); err != nil {
		return nil, err
	}
	message := make([]byte, mark&^lastFragment) // Neither side sends fragments.
	_, err := io.ReadFull(from, message)
	return message, err
}

// liar is a mount whose NFS replies pass through a spoiler.
type liar struct {
	*rig.Mount
	server  *rig.Server
	spoiler atomic.Pointer[spoiler]
	spoiled atomic.Int64
	seed    byte
}

func newLiar(t *testing.T, options string) *liar {
	l := &liar{server: rig.Serve(t)}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go l.relay(client)
		}
	}()
	l.Mount = l.server.With(fmt.Sprintf("proto=tcp,port=%d,%s", listener.Addr().(*net.TCPAddr).Port, options)).Mount(t)
	return l
}

func (l *liar) relay(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", "127.0.0.1:"+l.server.Port)
	if err != nil {
		return
	}
	var answers sync.Map
	go func() {
		defer server.Close()
		for call, err := readRecord(client); err == nil; call, err = readRecord(client) {
			d := xdr.NewDecoder(call[5*xdr.Unit:])
			procedure, _, _ := d.Uint32(), rpc.DecodeAuth(d), rpc.DecodeAuth(d)
			answers.Store(order.Uint32(call), &answer{procedure: procedure, args: d.Rest()})
			_, _ = server.Write(record(call)) // A failure ends the other direction.
		}
	}()
	for reply, err := readRecord(server); err == nil; reply, err = readRecord(server) {
		found, _ := answers.LoadAndDelete(order.Uint32(reply))
		a, out := found.(*answer), record(reply)
		if spoil := l.spoiler.Load(); spoil != nil {
			a.reply = reply
			if spoiled := (*spoil)(a); spoiled != nil {
				l.spoiled.Add(1)
				out = spoiled
			}
		}
		if _, err := client.Write(out); err != nil || a.then != carryOn {
			if a.then == fallSilent {
				_, _ = io.Copy(io.Discard, server) // Until the client gives the connection up.
			}
			return
		}
	}
}

// scene is a directory that the mount has yet to see, with one file in it.
type scene struct {
	*liar
	t       *testing.T
	dir     string
	content []byte
}

// run gives a case its own scene, and then checks that the mount has come to no harm.
func (l *liar) run(t *testing.T, name string, test func(*testing.T, *scene)) {
	t.Run(name, func(t *testing.T) {
		l.seed++ // So that the bytes left in a buffer are never the right ones.
		s := &scene{liar: l, t: t, dir: rig.Name(), content: rig.Noise(l.seed, fileSize)}
		rig.Must(t, os.Mkdir(s.onServer(""), 0o755))
		rig.WriteFile(t, s.onServer("file"), s.content)
		test(t, s)

		rig.WantFile(t, s.path("file"), s.content)
		rig.WriteFile(t, s.path("new"), "written")
		rig.WantFile(t, s.onServer("new"), "written")
		names, err := s.list(-1)
		slices.Sort(names)
		rig.Want(t, "the listing", fmt.Sprint(names, err), "[file new] <nil>")
	})
}

func (s *scene) path(name string) string     { return s.Path(filepath.Join(s.dir, name)) }
func (s *scene) onServer(name string) string { return filepath.Join(s.server.Dir, s.dir, name) }

// during returns the outcome of work, at least one of whose replies must be spoiled.
func (s *scene) during(spoil spoiler, work func() error) error {
	s.spoiled.Store(0)
	s.spoiler.Store(&spoil)
	defer s.spoiler.Store(nil)
	err := work()
	if s.spoiled.Load() == 0 {
		s.t.Fatalf("no reply was spoiled, and the outcome was %v", err)
	}
	return err
}

// read may fail, but what it gets until then must be right.
func (s *scene) read() error {
	got, err := os.ReadFile(s.path("file"))
	want := s.content
	if err != nil {
		want = want[:min(len(got), len(want))]
	}
	rig.WantBytes(s.t, got, want)
	return err
}

func (s *scene) list(limit int) ([]string, error) {
	dir, err := os.Open(s.path(""))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(limit)
}

func every(procedure rpc.Procedure, spoil spoiler) spoiler {
	return func(a *answer) []byte {
		if a.procedure != procedure.Number {
			return nil
		}
		return spoil(a)
	}
}

func first(procedure rpc.Procedure, spoil spoiler) spoiler {
	var done atomic.Bool
	return every(procedure, func(a *answer) []byte {
		if done.Swap(true) {
			return nil
		}
		return spoil(a)
	})
}
