//go:build interop

package nfs4_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	nfs4 "rdmafs/internal/nfs/v4"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/fastpath"
	"rdmafs/internal/rpc/tcp"
	"rdmafs/internal/stats"
	"rdmafs/internal/test/rig"
	"rdmafs/rpcrdma"
)

// labMount is a client of the lab's Linux server.
type labMount struct {
	nfs.Ops
	counters *stats.Client
}

func mountLab(t *testing.T, protocol, path string, minor uint32) (labMount, error) {
	m := labMount{counters: &stats.Client{}}
	config := nfs4.Config{Minor: minor, Owner: fmt.Sprint("test-", rand.Uint64()), Callbacks: nfs4.NewCallbacks(), Log: logrus.New()}
	conn, err := rpc.Dial(t.Context(), func(ctx context.Context, link *stats.Link, _ rpc.TransportInfo) (rpc.Transport, error) {
		if protocol == "tcp" {
			return tcp.Dial(ctx, rig.LabTCP.Addr(), tcp.Config{Handler: config.Callbacks})
		}
		overRDMA := rpcrdma.Config{Provider: "iwarp"}
		*fastpath.OptionsOf(&overRDMA) = fastpath.Options{Handler: config.Callbacks, Counters: link}
		return fastpath.Transport(rpcrdma.Dial(ctx, rig.LabRDMA.Addr(), overRDMA))
	}, rpc.Config{
		Probe: rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version, Name: "NULL"}, Flavor: rpc.AuthSys, Self: &rpc.Identity{},
		Timeout: time.Minute, Stats: m.counters, Log: config.Log,
	})
	must(t, err)
	t.Cleanup(conn.Close)
	config.BackChannelInline = conn.Info().InlineSend
	if m.Ops, err = nfs4.New(t.Context(), conn, path, config); err == nil {
		t.Cleanup(func() { must(t, m.Close(context.Background())) })
	}
	return m, err
}

// onLab runs a test on each transport, with two clients and a directory that is removed afterwards.
func onLab(t *testing.T, test func(t *testing.T, a, b labMount, dir nfs.Handle)) {
	for _, protocol := range []string{"rdma", "tcp"} {
		t.Run(protocol, func(t *testing.T) {
			a, err := mountLab(t, protocol, "/export", 2)
			must(t, err)
			b, err := mountLab(t, protocol, "/export/../export/.", 2)
			must(t, err)
			name := nfs.Name{Dir: a.Root().Handle, Name: fmt.Sprint("nfs4-", rand.Uint64())}
			dir, _, err := a.Make(t.Context(), nil, name, nfs.NewObject{Type: nfs.Directory, Mode: 0o777})
			must(t, err)
			defer func() {
				page, err := a.ReadDir(t.Context(), nil, dir.Handle, nfs.Position{})
				must(t, err)
				for _, entry := range page.Entries {
					_, err := a.Remove(t.Context(), nil, nfs.Name{Dir: dir.Handle, Name: entry.Name}, entry.Attr.Type == nfs.Directory)
					must(t, err)
				}
				_, err = a.Remove(t.Context(), nil, name, true)
				must(t, err)
			}()
			test(t, a, b, dir.Handle)
		})
	}
}

func createIn(t *testing.T, ops nfs.Ops, dir nfs.Handle, name string) nfs.Created {
	t.Helper()
	created, err := ops.Create(t.Context(), nil, nfs.Name{Dir: dir, Name: name}, nfs.NewFile{Mode: 0o644, Open: readWrite, Exclusive: true})
	must(t, err)
	return created
}

func TestInteropLinuxRefusals(t *testing.T) {
	_, err := mountLab(t, "rdma", "/kerberos", 1)
	if refusal, ok := errors.AsType[*nfs4.SecurityError](err); !ok || !slices.Equal(refusal.Offered, []rpc.Flavor{390003, 390004, 390005}) {
		t.Errorf("an export for Kerberos: %v", err)
	}
	_, err = mountLab(t, "tcp", "/absent", 1)
	is(t, err, nfs.ErrNoEnt)
	_, err = mountLab(t, "tcp", "/secure", 2)
	is(t, err, nfs.ErrPerm)

	top, err := mountLab(t, "rdma", "/", 1)
	must(t, err)
	page, err := top.ReadDir(t.Context(), nil, top.Root().Handle, nfs.Position{})
	must(t, err)
	for _, entry := range page.Entries {
		if entry.Attr.FileID == 0 || entry.Name == "export" && entry.Handle == "" {
			t.Errorf("in the server's root: %+v", entry)
		}
	}
}

func TestInteropLinuxData(t *testing.T) {
	onLab(t, func(t *testing.T, a, b labMount, dir nfs.Handle) {
		ctx := t.Context()
		created := createIn(t, a, dir, "file")
		equal(t, []any{created.New, created.Attr.Mode, created.Dir.HasBefore}, []any{true, nfs.Mode(0o644), true})
		if age := created.Attr.Ctime.Time().Sub(created.Attr.Mtime.Time()).Abs(); age > time.Minute {
			t.Errorf("the verifier is left in the times: %+v", created.Attr)
		}
		size := a.Limits().MaxWrite - 3
		equal(t, size, nfs.MaxTransfer-3)
		sent, received := buf.Get(size), buf.Get(size)
		defer sent.Release()
		defer received.Release()
		_, _ = rand.NewChaCha8([32]byte{}).Read(sent.Bytes)
		written, err := created.File.Write(ctx, 0, sent, false)
		must(t, err)
		verifier, update, err := created.File.Commit(ctx)
		equal(t, []any{verifier, written.After.Size, update.After.Size, err}, []any{written.Verifier, uint64(size), uint64(size), nil})

		twin := createIn(t, a, dir, "twin")
		must(t, errors.Join(created.File.Lock(ctx, exclusive(1, wholeFile)), twin.File.Lock(ctx, exclusive(1, wholeFile)))) // The rest uses their stateids.
		copied, _, err := twin.File.CopyFrom(ctx, created.File, 0, 0, 1<<40)
		equal(t, []any{copied, err}, []any{uint64(size), nil})
		again, err := b.Create(ctx, nil, nfs.Name{Dir: dir, Name: "twin"}, nfs.NewFile{Mode: 0o600, Open: nfs.OpenRead})
		must(t, err)
		read, err := again.File.Read(ctx, 0, received)
		equal(t, []any{again.New, read.EOF, bytes.Equal(sent.Bytes, received.Bytes), err}, []any{false, true, true, nil})

		_, err = twin.File.Deallocate(ctx, 8192, 65536)
		must(t, err)
		hole, err := twin.File.Seek(ctx, 0, true)
		equal(t, []any{hole, err}, []any{uint64(8192), nil})
		_, err = twin.File.Seek(ctx, 1<<30, false)
		is(t, err, syscall.ENXIO)
		update, err = twin.File.Allocate(ctx, 0, 2<<20)
		equal(t, []any{update.After.Size, err}, []any{uint64(2 << 20), nil})
		update, err = b.SetAttr(ctx, nil, twin.Handle, nfs.SetAttr{Size: new(uint64(5)), UID: new(uint32(1234))})
		equal(t, []any{update.After.Size, update.After.UID, err}, []any{uint64(5), uint32(1234), nil})
		must(t, twin.File.Close(ctx)) // The other two are left for the end of the mount.
	})
}

func TestInteropLinuxNames(t *testing.T) {
	onLab(t, func(t *testing.T, a, _ labMount, dir nfs.Handle) {
		ctx := t.Context()
		in := func(name string) nfs.Name { return nfs.Name{Dir: dir, Name: name} }
		target := strings.Repeat("t", nfs.MaxPath)
		link, _, err := a.Make(ctx, nil, in("link"), nfs.NewObject{Type: nfs.Symlink, Mode: 0o777, Target: target})
		must(t, err)
		got, err := a.ReadLink(ctx, nil, link.Handle)
		equal(t, []any{got, err}, []any{target, nil})
		sub, _, err := a.Make(ctx, nil, in("sub"), nfs.NewObject{Type: nfs.Directory, Mode: 0o755})
		must(t, err)
		for _, name := range []string{"link", "sub"} {
			found, err := a.Create(ctx, nil, in(name), nfs.NewFile{Open: readWrite})
			equal(t, []any{found.New, found.Attr.Type != nfs.Regular, err}, []any{false, true, nil})
			_, err = a.Create(ctx, nil, in(name), nfs.NewFile{Open: readWrite, Exclusive: true})
			is(t, err, syscall.EEXIST)
		}
		_, err = a.Remove(ctx, nil, in("sub"), false)
		is(t, err, syscall.EISDIR)
		_, err = a.Remove(ctx, nil, in("link"), true)
		is(t, err, syscall.ENOTDIR)
		update, err := a.Link(ctx, nil, link.Handle, nfs.Name{Dir: sub.Handle, Name: "\xff"})
		equal(t, []any{update.HasBefore, err}, []any{true, nil})
		from, to, err := a.Rename(ctx, nil, nfs.Name{Dir: sub.Handle, Name: "\xff"}, in("moved"))
		equal(t, []any{from.Before, to.HasBefore, err}, []any{update.After.Change, true, nil})
		_, update, err = a.Lookup(ctx, nil, in("absent"))
		equal(t, []any{update.After.Change, err}, []any{to.After.Change, nfs.ErrNoEnt})
		if space, err := a.StatFS(ctx, nil, dir); space.TotalBytes == 0 || space.FreeFiles == 0 || err != nil {
			t.Errorf("got %+v, %v", space, err)
		}
	})
}

func TestInteropLinuxXattrs(t *testing.T) {
	onLab(t, func(t *testing.T, a, b labMount, dir nfs.Handle) {
		ctx, value := t.Context(), bytes.Repeat([]byte("v"), 2001)
		_, err := a.SetXattr(ctx, nil, dir, "user.x", value, nfs.XattrCreate)
		must(t, err)
		_, err = a.SetXattr(ctx, nil, dir, "user.x", value, nfs.XattrCreate)
		is(t, err, syscall.EEXIST)
		got, err := b.GetXattr(ctx, nil, dir, "user.x")
		equal(t, []any{got, err}, []any{value, nil})
		names, err := b.ListXattrs(ctx, nil, dir)
		equal(t, []any{names, err}, []any{[]string{"user.x"}, nil})
		_, err = a.RemoveXattr(ctx, nil, dir, "user.x")
		must(t, err)
		_, err = a.SetXattr(ctx, nil, dir, "user.x", nil, nfs.XattrReplace)
		is(t, err, syscall.ENODATA)

		acl, err := a.GetXattr(ctx, nil, dir, "system.nfs4_acl")
		must(t, err)
		_, err = a.SetAttr(ctx, nil, dir, nfs.SetAttr{Mode: new(nfs.Mode(0o700))})
		must(t, err)
		update, err := a.SetXattr(ctx, nil, dir, "system.nfs4_acl", acl, nfs.XattrEither)
		equal(t, []any{update.After.Mode, err}, []any{nfs.Mode(0o777), nil})
	})
}

func TestInteropLinuxLocks(t *testing.T) {
	onLab(t, func(t *testing.T, a, b labMount, dir nfs.Handle) {
		ctx := t.Context()
		created := createIn(t, a, dir, "file")
		lock := nfs.Lock{Owner: 1, Range: nfs.Range{First: 10, Last: nfs.ToEnd}, Exclusive: true}
		must(t, created.File.Lock(ctx, lock))
		reader := open(t, b, created.Handle, nfs.OpenRead)
		is(t, reader.Lock(ctx, lock), nfs.ErrDenied)
		conflict, err := reader.TestLock(ctx, lock)
		equal(t, []any{conflict, err}, []any{&nfs.Lock{Range: lock.Range, Exclusive: true}, nil})
		conflict, err = created.File.TestLock(ctx, lock)
		equal(t, []any{conflict == nil, err}, []any{true, nil})
		must(t, created.File.Unlock(ctx, 1, wholeFile))
		must(t, reader.Lock(ctx, lock))
		must(t, reader.Close(ctx))

		stranger, err := b.Open(ctx, &nfs.Identity{UID: 7, GID: 7}, created.Handle, nfs.OpenRead)
		must(t, err)
		is(t, stranger.File.Lock(ctx, lock), syscall.EBADF)
		must(t, stranger.File.Close(ctx))
		must(t, created.File.Lock(ctx, lock))
		must(t, created.File.Close(ctx))
	})
}

func TestInteropLinuxRecallsADelegation(t *testing.T) {
	onLab(t, func(t *testing.T, a, b labMount, dir nfs.Handle) {
		ctx := t.Context()
		created := createIn(t, a, dir, "file")
		must(t, created.File.Close(ctx))
		must(t, open(t, a, created.Handle, nfs.OpenRead).Close(ctx))
		calls := a.counters.Calls.Load()
		local := open(t, a, created.Handle, nfs.OpenRead)
		equal(t, []any{a.Delegated(created.Handle), a.counters.Calls.Load()}, []any{true, calls})

		began := time.Now()
		writer := open(t, b, created.Handle, nfs.OpenWrite)
		t.Logf("the recall held up the writer for %v", time.Since(began))
		equal(t, a.Delegated(created.Handle), false)
		_, err := writer.Write(ctx, 0, buf.Wrap([]byte("new")), true)
		must(t, err)
		read, err := local.Read(ctx, 0, buf.Wrap(make([]byte, 10)))
		equal(t, []any{read.Count, err}, []any{3, nil})
		must(t, errors.Join(local.Close(ctx), writer.Close(ctx)))
	})
}
