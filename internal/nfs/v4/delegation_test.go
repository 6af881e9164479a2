package nfs4_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
)

func TestADelegationSavesCallsUntilItIsRecalled(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		ctx, handle, stranger := t.Context(), w.file(), &nfs.Identity{UID: 1}
		must(t, open(t, w, handle, nfs.OpenRead).Close(ctx))
		equal(t, []any{w.calls(), w.Delegated(handle)}, []any{"OPEN CLOSE", true})
		for _, want := range []string{"OPEN CLOSE", ""} {
			opened, err := w.Open(ctx, stranger, handle, nfs.OpenRead)
			must(t, errors.Join(err, opened.File.Close(ctx)))
			equal(t, []any{w.calls(), opened.Attr == nil}, []any{want, want == ""})
		}
		local := open(t, w, handle, nfs.OpenRead)
		must(t, read(local))

		w.script(v4.OP_OPEN, replyHeld)
		equal(t, w.callBack(w.recallOf(handle)), v4.NFS4_OK)
		equal(t, w.Delegated(handle), false)
		equal(t, w.calls(), "READ OPEN(delegated)")
		w.release()
		must(t, errors.Join(read(local), local.Close(ctx)))
		equal(t, w.calls(), "DELEGRETURN READ CLOSE")
	})
}

func TestARecallMayOvertakeItsOpen(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		handle := w.file()
		w.script(v4.OP_OPEN, replyHeld)
		opened := start(func() error { return read(open(t, w, handle, nfs.OpenRead)) })
		equal(t, w.callBack(w.recallOf(handle)), v4.NFS4_OK)
		w.release()
		must(t, <-opened)
		equal(t, []any{w.Delegated(handle), w.holds()}, []any{false, "open"})
	})
}

func TestADelegationIsGivenUp(t *testing.T) {
	name, other := nfs.Name{Dir: top, Name: "file"}, nfs.Name{Dir: top, Name: "other"}
	ctx := context.Background()
	for cause, c := range map[string]struct {
		event func(*world, nfs.Handle)
		want  string
	}{
		"open to write": {func(w *world, h nfs.Handle) { open(w.t, w, h, nfs.OpenWrite) }, "DELEGRETURN OPEN"},
		"setattr":       {func(w *world, h nfs.Handle) { _, _ = w.SetAttr(ctx, nil, h, nfs.SetAttr{Size: new(uint64(1))}) }, "DELEGRETURN SETATTR"},
		"link":          {func(w *world, h nfs.Handle) { _, _ = w.Link(ctx, nil, h, other) }, "DELEGRETURN LINK"},
		"remove":        {func(w *world, _ nfs.Handle) { _, _ = w.Remove(ctx, nil, name, false) }, "LOOKUP REMOVE DELEGRETURN"},
		"remove delayed": {func(w *world, _ nfs.Handle) {
			w.fail(v4.OP_REMOVE, v4.NFS4ERR_DELAY)
			_, _ = w.Remove(ctx, nil, name, false)
		}, "LOOKUP DELEGRETURN LOOKUP REMOVE"},
		"replaced": {func(w *world, _ nfs.Handle) {
			w.put(top, "other", v4.NF4REG, "")
			w.fail(v4.OP_RENAME, v4.NFS4ERR_DELAY)
			_, _, _ = w.Rename(ctx, nil, other, name)
		}, "LOOKUP DELEGRETURN RENAME"},
		"recall of any": {func(w *world, _ nfs.Handle) {
			w.callBack(&v4.NfsCbArgop4_OP_CB_RECALL_ANY{OpcbrecallAny: v4.CbRecallAny4args{CraaTypeMask: []uint32{1}}})
		}, "DELEGRETURN"},
		"reconnect": {func(w *world, _ nfs.Handle) { w.disconnect() }, "BIND_CONN_TO_SESSION DELEGRETURN"},
		"restart":   {func(w *world, _ nfs.Handle) { w.restart(true); w.disconnect() }, newClient + " RECLAIM_COMPLETE"},
		"revocation": {func(w *world, h nfs.Handle) {
			w.revoke(delegationState, h)
			_ = w.stat(ctx)
		}, "TEST_STATEID FREE_STATEID"},
	} {
		t.Run(cause, func(t *testing.T) {
			mounted(t, func(t *testing.T, w *world) {
				handle := w.put(top, "file", v4.NF4REG, strings.Repeat("x", 1<<20))
				must(t, open(t, w, handle, nfs.OpenRead).Close(ctx))
				equal(t, []any{w.calls(), w.Delegated(handle)}, []any{"OPEN CLOSE", true})
				c.event(w, handle)
				time.Sleep(time.Second)
				equal(t, []any{w.calls(), w.Delegated(handle)}, []any{c.want, false})
			})
		})
	}
}

func TestADelegationIsNotTrustedBeyondTheLease(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		handle := w.file()
		must(t, open(t, w, handle, nfs.OpenRead).Close(t.Context()))
		time.Sleep(3 * lease)
		equal(t, w.Delegated(handle), true)
		w.with(func() { w.silent = true })
		time.Sleep(lease - time.Second)
		equal(t, w.Delegated(handle), false)
		w.with(func() { w.silent = false })
	})
}

func TestABrokenBackChannelIsRepaired(t *testing.T) {
	for _, needsNewSession := range []bool{false, true} {
		mounted(t, func(t *testing.T, w *world) {
			handle := w.file()
			f := open(t, w, handle, nfs.OpenRead)
			w.with(func() { w.flags, w.foreOnly = v4.SEQ4_STATUS_CB_PATH_DOWN, needsNewSession })
			must(t, read(f))
			equal(t, w.Delegated(handle), false)
			equal(t, []any{w.holds(), strings.Contains(w.calls(), "CREATE_SESSION")}, []any{"open", needsNewSession})
			must(t, read(f)) // Only a reply says that it works again, and the keeper's may have come too soon.
			open(t, w, handle, nfs.OpenRead)
			equal(t, w.Delegated(handle), true)
		})
	}
}

func TestAFaultyBackChannelTakesANewSession(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		handle := w.file()
		f := open(t, w, handle, nfs.OpenRead)
		w.with(func() { w.flags = v4.SEQ4_STATUS_BACKCHANNEL_FAULT })
		must(t, read(f))
		equal(t, w.Delegated(handle), false)
		equal(t, strings.Count(w.calls(), "CREATE_SESSION"), 1)

		// A fault that outlasts the session does not cost one for each call.
		for range 5 {
			must(t, read(f))
		}
		equal(t, strings.Count(w.calls(), "CREATE_SESSION"), 0)
		w.with(func() { w.flags = 0 })
		must(t, read(f))
		open(t, w, handle, nfs.OpenRead)
		equal(t, w.Delegated(handle), true)
	})
}

func TestAWriteDelegationGoesStraightBack(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		w.with(func() { w.writeDelegations = true })
		handle := w.file()
		open(t, w, handle, nfs.OpenRead)
		equal(t, []any{w.Delegated(handle), w.calls()}, []any{false, "OPEN DELEGRETURN"})
	})
}

func TestTheLeastRecentDelegationsGoBack(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		var handles []nfs.Handle
		for range 4096 + 2 {
			handles = append(handles, w.file())
			for _, handle := range []nfs.Handle{handles[len(handles)-1], handles[0]} {
				must(t, open(t, w, handle, nfs.OpenRead).Close(t.Context()))
			}
		}
		equal(t, strings.Count(w.calls(), "DELEGRETURN"), 2)
		equal(t, []bool{w.Delegated(handles[0]), w.Delegated(handles[2]), w.Delegated(handles[3])}, []bool{true, false, true})
	})
}
