package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	nfs3 "rdmafs/internal/nfs/v3"
	"rdmafs/internal/nfs/v3/mount"
	"rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/fastpath"
	"rdmafs/internal/rpc/tcp"
	"rdmafs/internal/stats"
	"rdmafs/internal/xdr"
	"rdmafs/rpcrdma"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, config Config) *Server {
	t.Helper()
	s, err := Start(config)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

type dialer func(context.Context, *Server) (rpc.Transport, error)

var transports = map[string]dialer{
	"tcp": func(ctx context.Context, s *Server) (rpc.Transport, error) {
		return tcp.Dial(ctx, s.TCPAddr(), tcp.Config{})
	},
	"rdma": func(ctx context.Context, s *Server) (rpc.Transport, error) {
		return fastpath.Transport(rpcrdma.Dial(ctx, s.RDMAAddr(), rpcrdma.Config{Provider: "iwarp"}))
	},
}

func connect(t *testing.T, s *Server, dial dialer) (*rpc.Client, error) {
	caller, err := rpc.Dial(t.Context(), func(ctx context.Context, _ *stats.Link, _ rpc.TransportInfo) (rpc.Transport, error) {
		return dial(ctx, s)
	}, rpc.Config{Probe: wire.Null, Flavor: rpc.AuthSys, Self: rpc.ProcessIdentity(), Timeout: time.Minute, Log: s.config.Log})
	if err == nil {
		t.Cleanup(caller.Close)
	}
	return caller, err
}

func mountOver(t *testing.T, s *Server, dial dialer) nfs.Ops {
	t.Helper()
	caller, err := connect(t, s, dial)
	must(t, err)
	root, _, err := mount.Mount(t.Context(), caller, "/")
	must(t, err)
	ops, err := nfs3.New(t.Context(), caller, root, nfs3.Config{})
	must(t, err)
	return ops
}

func inRoot(ops nfs.Ops, name string) nfs.Name { return nfs.Name{Dir: ops.Root().Handle, Name: name} }

func overEachTransport(t *testing.T, test func(t *testing.T, dir string, s *Server, dial dialer)) {
	for name, dial := range transports {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			test(t, dir, start(t, Config{Dir: dir}), dial)
		})
	}
}

func TestDataBothWays(t *testing.T) {
	overEachTransport(t, func(t *testing.T, dir string, s *Server, dial dialer) {
		ops, ctx := mountOver(t, s, dial), t.Context()
		created, err := ops.Create(ctx, nil, inRoot(ops, "file"), nfs.NewFile{Mode: 0o466, Exclusive: true})
		must(t, err)
		const size = 3*nfs.MaxTransfer + 12345
		sent, received := buf.Get(size), buf.Get(size)
		defer sent.Release()
		defer received.Release()
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent.Bytes)
		clear(received.Bytes)
		var transfers errgroup.Group
		for offset := 0; offset < size; offset += nfs.MaxTransfer {
			transfers.Go(func() error {
				if _, err := created.File.Write(ctx, uint64(offset), sent.Slice(offset, size), false); err != nil {
					return err
				}
				_, err := created.File.Read(ctx, uint64(offset), received.Slice(offset, size))
				return err
			})
		}
		must(t, transfers.Wait())
		_, update, err := created.File.Commit(ctx)
		must(t, err)
		stored, err := os.ReadFile(filepath.Join(dir, "file"))
		must(t, err)
		if !bytes.Equal(stored, sent.Bytes) || !bytes.Equal(received.Bytes, sent.Bytes) || update.After.Size != size || update.After.Mode != 0o466 {
			t.Errorf("the data differs, or the attributes: %+v", update.After)
		}
		if lines := s.Counters().Lines(); !strings.Contains(lines[0], "COMMIT 1, CREATE 1,") || s.Counters().Calls["WRITE"] != 4 {
			t.Errorf("counters: %q", lines)
		}
	})
}

func TestLongLinksAndListings(t *testing.T) {
	overEachTransport(t, func(t *testing.T, dir string, s *Server, dial dialer) {
		ops, target := mountOver(t, s, dial), strings.Repeat("t", nfs.MaxPath)
		link, _, err := ops.Make(t.Context(), nil, inRoot(ops, "link"), nfs.NewObject{Type: nfs.Symlink, Target: target})
		must(t, err)
		if got, err := ops.ReadLink(t.Context(), nil, link.Handle); got != target || err != nil {
			t.Errorf("a target of %d bytes, %v", len(got), err)
		}
		const names = 1000
		for i := range names - 1 {
			must(t, os.Link(filepath.Join(dir, "link"), filepath.Join(dir, fmt.Sprintf("%0200d", i))))
		}
		listed := map[string]bool{}
		for position, last := (nfs.Position{}), false; !last; {
			page, err := ops.ReadDir(t.Context(), nil, ops.Root().Handle, position)
			must(t, err)
			for _, entry := range page.Entries {
				listed[entry.Name], position.Cookie = true, entry.Cookie
				if entry.Handle != link.Handle || entry.Attr.Links != names {
					t.Fatalf("%+v", entry)
				}
			}
			last = page.Last
		}
		if calls := s.Counters().Calls["READDIRPLUS"]; len(listed) != names || calls != 2 {
			t.Errorf("%d names in %d calls", len(listed), calls)
		}
	})
}

func TestRestartKeepsHandlesAndChangesTheVerifier(t *testing.T) {
	overEachTransport(t, func(t *testing.T, dir string, s *Server, dial dialer) {
		ops := mountOver(t, s, dial)
		created, err := ops.Create(t.Context(), nil, inRoot(ops, "file"), nfs.NewFile{Mode: 0o600})
		must(t, err)
		written, err := created.File.Write(t.Context(), 0, buf.Wrap([]byte("data")), false)
		must(t, err)
		must(t, s.Close())
		must(t, os.Rename(filepath.Join(dir, "file"), filepath.Join(dir, "renamed")))

		opened, err := mountOver(t, start(t, Config{Dir: dir}), dial).Open(t.Context(), nil, created.Handle, nfs.OpenWrite)
		must(t, err)
		verifier, update, err := opened.File.Commit(t.Context())
		must(t, err)
		if verifier == written.Verifier || update.After.Size != 4 {
			t.Errorf("verifier %x, attributes %+v", verifier, update.After)
		}
	})
}

func TestResentRemoveRunsOnce(t *testing.T) {
	dir := t.TempDir()
	s, path := start(t, Config{Dir: dir}), filepath.Join(dir, "file")
	var call xdr.Encoder
	for _, word := range []uint32{42, rpc.DirectionCall, rpc.ProtocolVersion, uint32(wire.Program), wire.Version, wire.Remove.Number, 0, 0, 0, 0} {
		call.Uint32(word)
	}
	wire.EncodeName(&call, nfs.Name{Dir: s.export.Root(), Name: "file"})
	var first []byte
	for _, name := range []string{"tcp", "tcp", "rdma"} {
		must(t, os.WriteFile(path, nil, 0o644))
		transport, err := transports[name](t.Context(), s)
		must(t, err)
		defer transport.Close()
		attempt, err := transport.Start(t.Context(), &rpc.Request{XID: 42, Message: rpc.Message{Head: call.Bytes()}, MaxReply: 512})
		must(t, err)
		<-attempt.Done()
		reply, err := attempt.Result()
		must(t, err)
		defer reply.Body.Release()
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) != (first == nil) {
			t.Errorf("over %s the file: %v", name, err)
		}
		if first == nil {
			first = reply.Body.Bytes
		} else if !bytes.Equal(reply.Body.Bytes, first) {
			t.Errorf("over %s the reply differs", name)
		}
	}
}

func TestStartSaysWhatToDo(t *testing.T) {
	dir := t.TempDir()
	other := start(t, Config{Dir: dir})
	for fix, config := range map[string]Config{
		"name a directory":    {Dir: filepath.Join(dir, "absent")},
		"another --port":      {Dir: dir, Port: other.TCPAddr().Port()},
		"another --rdma-port": {Dir: dir, RDMAPort: other.RDMAAddr().Port()},
		"give --listen":       {Dir: dir, Listen: netip.MustParseAddr("203.0.113.1")},
	} {
		if _, err := Start(config); err == nil || !strings.Contains(err.Error(), fix) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, fix)
		}
	}
}
