//go:build interop

package nfs3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v3/mount"
	"rdmafs/internal/nfs/v3/nlm"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/rpcbind"
	"rdmafs/internal/rpc/tcp"
	"rdmafs/internal/stats"
	"rdmafs/internal/test/rig"
)

func dialLab(t *testing.T, service rig.LabService, program rpc.Program) *rpc.Client {
	caller, err := rpc.Dial(t.Context(), func(ctx context.Context, _ *stats.Link, _ rpc.TransportInfo) (rpc.Transport, error) {
		return tcp.Dial(ctx, service.Addr(), tcp.Config{})
	}, rpc.Config{
		Probe: rpc.Procedure{Program: program, Version: 3, Name: "NULL"}, Flavor: rpc.AuthSys, Self: &rpc.Identity{},
		Timeout: time.Minute, Log: logrus.New(),
	})
	must(t, err)
	t.Cleanup(caller.Close)
	return caller
}

func TestInteropLinuxRpcbindAndMount(t *testing.T) {
	binder, mountd := dialLab(t, rig.LabRpcbind, rpcbind.Program), dialLab(t, rig.LabMount, mount.Program)
	port, err := rpcbind.Port(t.Context(), binder, mount.Program, mount.Version)
	equal(t, []any{port, err}, []any{uint16(20048), nil})
	if _, err := rpcbind.Port(t.Context(), binder, 0x20000000, 1); !errors.Is(err, rpcbind.ErrNotRegistered) {
		t.Errorf("an unknown program: %v", err)
	}
	if exports, err := mount.Exports(t.Context(), mountd); len(exports) == 0 || err != nil {
		t.Errorf("got %v, %v", exports, err)
	}
	if _, _, err := mount.Mount(t.Context(), mountd, "/absent"); !errors.Is(err, nfs.ErrNoEnt) && !errors.Is(err, nfs.ErrAccess) {
		t.Errorf("an absent export: %v", err)
	}
}

func TestInteropLinuxServerOverTCP(t *testing.T) {
	ctx := t.Context()
	root, _, err := mount.Mount(ctx, dialLab(t, rig.LabMount, mount.Program), "/export")
	must(t, err)
	ops, err := New(ctx, dialLab(t, rig.LabTCP, Program), root, Config{})
	must(t, err)
	dirName := nfs.Name{Dir: root, Name: fmt.Sprint("nfs3-", rand.Uint64())}
	dir, _, err := ops.Make(ctx, nil, dirName, nfs.NewObject{Type: nfs.Directory, Mode: 0o755})
	must(t, err)
	name := nfs.Name{Dir: dir.Handle, Name: "file"}
	created, err := ops.Create(ctx, nil, name, nfs.NewFile{Mode: 0o640, Exclusive: true})
	must(t, err)
	equal(t, []any{created.New, created.Attr.Mode, created.Dir.HasBefore}, []any{true, nfs.Mode(0o640), true})

	size := ops.Limits().MaxWrite - 3
	sent, received := buf.Get(size), buf.Get(size)
	defer sent.Release()
	defer received.Release()
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent.Bytes)
	written, err := created.File.Write(ctx, 0, sent, false)
	must(t, err)
	verifier, _, err := created.File.Commit(ctx)
	equal(t, []any{verifier, err}, []any{written.Verifier, nil})
	again, err := ops.Create(ctx, nil, name, nfs.NewFile{Mode: 0o600})
	must(t, err)
	read, err := again.File.Read(ctx, 0, received)
	equal(t, []any{again.New, read.EOF, bytes.Equal(sent.Bytes, received.Bytes), err}, []any{false, true, true, nil})

	page, err := ops.ReadDir(ctx, nil, dir.Handle, nfs.Position{})
	must(t, err)
	if len(page.Entries) != 1 || page.Entries[0].Handle != created.Handle {
		t.Errorf("the listing: %+v", page)
	}
	_, err = ops.Remove(ctx, nil, name, false)
	must(t, err)
	_, err = ops.Remove(ctx, nil, dirName, true)
	must(t, err)
}

func TestInteropLinuxSharedLocksOutlastAReconnect(t *testing.T) {
	ctx, everything := t.Context(), nfs.Range{Last: nfs.ToEnd}
	root, _, err := mount.Mount(ctx, dialLab(t, rig.LabMount, mount.Program), "/export")
	must(t, err)
	ops, err := New(ctx, dialLab(t, rig.LabTCP, Program), root, Config{})
	must(t, err)
	for role, who := range map[string]*nfs.Identity{"writer": nil, "reader": {UID: 7, GID: 7}} {
		t.Run(role, func(t *testing.T) {
			name, conn := nfs.Name{Dir: root, Name: fmt.Sprint("nlm-", rand.Uint64())}, dialLab(t, rig.LabLock, nlm.Program)
			created, err := ops.Create(ctx, nil, name, nfs.NewFile{Mode: 0o644})
			must(t, err)
			m := nlm.New(ops, nlm.Config{Name: name.Name, Log: logrus.New(), Dial: func(context.Context) (nlm.Conn, error) { return conn, nil }})
			opened, err := m.Open(ctx, who, created.Handle, nfs.OpenRead)
			must(t, err)
			must(t, opened.File.Lock(ctx, nfs.Lock{Owner: 1, Range: everything}))
			must(t, m.Reconnected(ctx, conn))
			_, readErr := opened.File.Read(ctx, 0, buf.Wrap(make([]byte, 1)))
			unlockErr := opened.File.Unlock(ctx, 1, everything)
			_, err = ops.Remove(ctx, nil, name, false)
			must(t, errors.Join(readErr, unlockErr, err, m.Close(ctx)))
		})
	}
}
