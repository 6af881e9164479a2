package nfs4_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	nfs4 "rdmafs/internal/nfs/v4"
	"rdmafs/internal/rpc"
)

func TestWalk(t *testing.T) {
	for path, want := range map[string]error{
		"/a/b": nil, "a//./b/": nil, "/../a/b/../b": nil, "/a/relative": nil, "/a/absolute": nil, "/a/absolute/../b": nil,
		"/a/absent": nfs.ErrNoEnt, "/a/file": nfs.ErrNotDir, "/a/loop": syscall.ELOOP, "/a/\x00": syscall.EINVAL,
	} {
		dial(t, func(t *testing.T, w *world) {
			a := w.put(top, "a", v4.NF4DIR, "")
			b := w.put(a, "b", v4.NF4DIR, "")
			w.put(a, "file", v4.NF4REG, "")
			for name, target := range map[string]string{"relative": "../a/b", "absolute": "/a/relative", "loop": "loop"} {
				w.put(a, name, v4.NF4LNK, target)
			}
			is(t, w.mount(path, 2), want)
			if want == nil {
				equal(t, w.Root().Handle, b)
				must(t, w.Close(t.Context()))
			}
			equal(t, w.knowsClient(), false)
		})
	}
}

func TestRefusalsOfTheWalk(t *testing.T) {
	dial(t, func(t *testing.T, w *world) {
		for op, statuses := range map[v4.NfsOpnum4][]v4.Nfsstat4{
			v4.OP_LOOKUP: {v4.NFS4ERR_WRONGSEC}, v4.OP_PUTROOTFH: {v4.NFS4ERR_WRONGSEC, v4.NFS4ERR_WRONGSEC},
		} {
			w.fail(op, statuses...)
			err := w.mount("/a", 2)
			is(t, err, syscall.EACCES)
			refusal, _ := errors.AsType[*nfs4.SecurityError](err)
			equal(t, refusal, &nfs4.SecurityError{Offered: []rpc.Flavor{390005, rpc.AuthNone}})
		}
		w.fail(v4.OP_LOOKUP, v4.NFS4ERR_MOVED)
		is(t, w.mount("/a", 2), syscall.EREMOTE)
		w.fail(v4.OP_CREATE_SESSION, v4.NFS4ERR_CLID_INUSE)
		is(t, w.mount("/a", 2), nfs.ErrClientIDInUse)
	})
}

// operations runs each common one, and gives each Update to check with the name that its statistics have.
func operations(t *testing.T, w *world, check func(name string, update nfs.Update, err error)) {
	ctx, in := t.Context(), func(name string) nfs.Name { return nfs.Name{Dir: top, Name: name} }
	dir, update, err := w.Make(ctx, nil, in("dir"), nfs.NewObject{Type: nfs.Directory})
	check("CREATE", update, err)
	created, err := w.Create(ctx, nil, in("file"), nfs.NewFile{Open: readWrite, Exclusive: true})
	check("OPEN", created.Dir, err)
	equal(t, []any{created.New, created.Attr.Mtime.Seconds, dir.Attr.Type}, []any{true, time.Now().Unix(), nfs.Directory})
	f := created.File
	written, err := f.Write(ctx, 0, buf.Wrap([]byte("content")), false)
	check("WRITE", written.Update, err)
	_, update, err = f.Commit(ctx)
	check("COMMIT", update, err)
	update, err = f.Allocate(ctx, 0, 10)
	check("ALLOCATE", update, err)
	update, err = f.Deallocate(ctx, 7, 3)
	check("DEALLOCATE", update, err)
	update, err = f.SetAttr(ctx, nfs.SetAttr{Size: new(uint64(7))})
	check("SETATTR", update, err)
	_, update, err = w.Access(ctx, nil, created.Handle)
	check("ACCESS", update, err)
	update, err = w.Link(ctx, nil, created.Handle, in("link"))
	check("LINK", update, err)
	_, update, err = w.Rename(ctx, nil, in("link"), nfs.Name{Dir: dir.Handle, Name: "moved"})
	check("RENAME", update, err)
	update, err = w.Remove(ctx, nil, in("file"), false)
	check("REMOVE", update, err)
	must(t, read(f))
}

func TestEachOperationIsOneInlineCallThatBringsAttributes(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		calls := w.counters.Calls.Load()
		operations(t, w, func(name string, update nfs.Update, err error) {
			calls++
			vouched := strings.Contains(" CREATE OPEN LINK RENAME REMOVE ", " "+name+" ")
			equal(t, []any{name, err, update.After != nil, update.HasBefore, w.counters.Calls.Load(), w.counters.Operations.Named(name).Count.Load()},
				[]any{name, nil, true, vouched, calls, int64(1)})
		})
		const inlineRoom = 4096 - 28 - 24 // After the transport's header, with a write chunk.
		if w.largest > inlineRoom {
			t.Errorf("a call allows a reply of %d bytes", w.largest)
		}
	})
}

func TestATrailingFailureDoesNotFailOrRepeatAMutation(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		w.fail(v4.OP_GETATTR, v4.NFS4ERR_DELAY)
		operations(t, w, func(name string, update nfs.Update, err error) {
			equal(t, []any{name, update, err}, []any{name, nfs.Update{}, nil})
			w.fail(v4.OP_GETATTR, v4.NFS4ERR_DELAY)
		})
		equal(t, w.calls(), "CREATE LOOKUP OPEN SETATTR SETATTR WRITE COMMIT ALLOCATE DEALLOCATE SETATTR LINK RENAME LOOKUP REMOVE READ")
	})
}

func TestCreateOfANameThatIsTaken(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		ctx := t.Context()
		for name, kind := range map[string]v4.NfsFtype4{"file": v4.NF4REG, "dir": v4.NF4DIR, "link": v4.NF4LNK} {
			handle := w.put(top, name, kind, "content")
			_, err := w.Create(ctx, nil, nfs.Name{Dir: top, Name: name}, nfs.NewFile{Open: readWrite, Exclusive: true})
			is(t, err, nfs.ErrExist)
			found, err := w.Create(ctx, nil, nfs.Name{Dir: top, Name: name}, nfs.NewFile{Open: readWrite})
			equal(t, []any{found.Handle, found.New, read(found.File) == nil, err}, []any{handle, false, kind == v4.NF4REG, nil})
			must(t, found.File.Close(ctx))
		}
		w.fail(v4.OP_OPEN, v4.NFS4ERR_ACCESS)
		_, err := w.Create(ctx, nil, nfs.Name{Dir: top, Name: "absent"}, nfs.NewFile{Open: readWrite})
		is(t, err, nfs.ErrAccess)
		equal(t, w.holds(), "")
	})
}

func TestNames(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		ctx, dir, handle := t.Context(), w.put(top, "dir", v4.NF4DIR, ""), w.file()
		_, update, err := w.Lookup(ctx, nil, nfs.Name{Dir: top, Name: "absent"})
		equal(t, []any{update.After.FileID, err}, []any{uint64(1), nfs.ErrNoEnt})
		_, err = w.Remove(ctx, nil, nfs.Name{Dir: top, Name: "dir"}, false)
		is(t, err, syscall.EISDIR)
		_, err = w.Remove(ctx, nil, nfs.Name{Dir: top, Name: "file"}, true)
		is(t, err, syscall.ENOTDIR)

		var position nfs.Position
		for _, want := range []nfs.Handle{dir, handle} {
			page, err := w.ReadDir(ctx, nil, top, position)
			equal(t, []any{page.Entries[0].Handle, page.Last, page.Dir.After.FileID, err}, []any{want, want == handle, uint64(1), nil})
			position.Cookie = page.Entries[0].Cookie
		}
		w.fail(v4.OP_READDIR, v4.NFS4ERR_NOT_SAME)
		_, err = w.ReadDir(ctx, nil, top, position)
		is(t, err, nfs.ErrBadCookie)
	})
}

func TestOwnersAreSentAsNamesIfNumbersAreRefused(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		handle := w.put(top, "file", v4.NF4REG, "")
		w.with(func() { w.namesOnly = true })
		w.alter(handle, func(o *object) { o.owner = "root@elsewhere.invalid" })
		attr, err := w.GetAttr(t.Context(), nil, handle)
		equal(t, []any{attr.UID, err}, []any{uint32(65534), nil})
		for _, calls := range []int64{2, 3} {
			update, err := w.SetAttr(t.Context(), nil, handle, nfs.SetAttr{UID: new(uint32(0))})
			equal(t, []any{update.After.UID, err, w.counters.Operations.Named("SETATTR").Count.Load()}, []any{uint32(0), nil, calls})
		}
		_, err = w.SetAttr(t.Context(), nil, handle, nfs.SetAttr{UID: new(uint32(4_000_000_123))})
		is(t, err, syscall.EINVAL)
	})
}

func TestSeek(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		f := open(t, w, w.file(), nfs.OpenRead)
		for _, c := range []struct {
			from, want uint64
			hole       bool
			err        error
		}{{2, 2, false, nil}, {2, 7, true, nil}, {7, 0, false, nfs.ErrNXIO}, {7, 0, true, nfs.ErrNXIO}} {
			got, err := f.Seek(t.Context(), c.from, c.hole)
			equal(t, []any{got, err}, []any{c.want, c.err})
		}
	})
}

func TestACopyIsRepeatedUntilItIsCommitted(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		source, target := open(t, w, w.file(), nfs.OpenRead), open(t, w, w.put(top, "copy", v4.NF4REG, ""), readWrite)
		w.with(func() { w.lostCopies = 1 })
		n, update, err := target.CopyFrom(t.Context(), source, 0, 0, 1<<40)
		equal(t, []any{n, update.After.Size, err, read(target)}, []any{uint64(7), uint64(7), nil, nil})
		equal(t, w.calls(), "OPEN OPEN COPY COMMIT COPY COMMIT READ")
		_, _, err = target.CopyFrom(t.Context(), target, 0, 10, 1)
		is(t, err, nfs.ErrNotSupported)
		w.with(func() { w.lostCopies = 10 })
		_, _, err = target.CopyFrom(t.Context(), source, 0, 0, 1)
		is(t, err, syscall.EIO)
	})
}

func TestWhatIsNotSupportedIsRememberedWhileThereIsOneFilesystem(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		ctx, f := t.Context(), open(t, w, w.file(), readWrite)
		w.fail(v4.OP_ALLOCATE, v4.NFS4ERR_NOTSUPP)
		calls := w.counters.Calls.Load()
		for range 2 {
			_, err := f.Allocate(ctx, 0, 1)
			is(t, err, nfs.ErrNotSupported)
		}
		for name, want := range map[string]error{
			"user.x": nfs.ErrNotSupported, "system.nfs4_acl": nfs.ErrNotSupported, "security.selinux": nfs.ErrNotSupported, "user.": syscall.EINVAL,
		} {
			_, err := w.GetXattr(ctx, nil, top, name)
			is(t, err, want)
		}
		_, err := w.SetXattr(ctx, nil, top, "user.x", make([]byte, 64<<10+1), nfs.XattrEither)
		is(t, err, syscall.E2BIG)
		equal(t, w.counters.Calls.Load(), calls+1)

		w.alter(w.put(top, "nested", v4.NF4DIR, ""), func(o *object) { o.fsid = 9 })
		nested, _, err := w.Lookup(ctx, nil, nfs.Name{Dir: top, Name: "nested"})
		equal(t, []any{nested.Attr.FSID, err}, []any{nfs.FSID{Major: 9}, nil})
		_, err = f.Allocate(ctx, 0, 1)
		must(t, err)
		_, err = w.SetXattr(ctx, nil, nested.Handle, "system.nfs4_acl", []byte{0, 0, 0, 1, 0}, nfs.XattrEither)
		is(t, err, syscall.EINVAL)
	})
}
