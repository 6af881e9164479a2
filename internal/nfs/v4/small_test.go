package nfs4_test

import (
	"testing"
	"testing/synctest"
	"time"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/rpc"
)

func lingering(w *world, _ *rpc.Config) { w.closeDelay = time.Second }

func TestASmallFileIsOpenedOnTheServerOnlyWhenThatIsNeeded(t *testing.T) {
	for need, ask := range map[string]func(*testing.T, nfs.Opened) error{
		"age": func(t *testing.T, o nfs.Opened) error { return o.Keep(t.Context()) },
		"a lock": func(t *testing.T, o nfs.Opened) error {
			_, err := o.File.TestLock(t.Context(), nfs.Lock{Range: wholeFile})
			return err
		},
	} {
		t.Run(need, func(t *testing.T) {
			mounted(t, func(t *testing.T, w *world) {
				into := make([]byte, 100)
				opened, err := w.OpenSmall(t.Context(), nil, w.file(), nfs.SmallOpen{Into: buf.Wrap(into), Revalidate: true})
				must(t, err)
				equal(t, []any{string(into[:opened.Read.Count]), opened.Attr.Size, w.holds()}, []any{"content", uint64(7), ""})
				must(t, ask(t, opened))
				equal(t, w.holds() != "", true)
				must(t, read(opened.File))
				must(t, opened.File.Close(t.Context()))
				equal(t, w.holds(), "")
			})
		})
	}
}

func TestASmallOpenThatFailsInTheMiddleLeavesNoOpen(t *testing.T) {
	for name, c := range map[string]struct {
		op       v4.NfsOpnum4
		frequent bool
		want     error
	}{
		"READ":               {v4.OP_READ, false, nil},
		"GETATTR":            {v4.OP_GETATTR, false, nfs.ErrIO},
		"CLOSE after OPEN":   {v4.OP_CLOSE, true, nil},
		"GETATTR after OPEN": {v4.OP_GETATTR, true, nil},
	} {
		t.Run(name, func(t *testing.T) {
			mounted(t, func(t *testing.T, w *world) {
				handle, open := w.file(), nfs.SmallOpen{Revalidate: true, Frequent: c.frequent}
				if !c.frequent {
					open.Into = buf.Wrap(make([]byte, 100))
				}
				w.fail(c.op, v4.NFS4ERR_IO)
				opened, err := w.OpenSmall(t.Context(), nil, handle, open)
				is(t, err, c.want)
				time.Sleep(time.Second)
				if holds := w.holds(); opened.Read != nil || c.frequent && opened.Attr != nil || holds != "" && holds != "delegation" {
					t.Errorf("the open gave %+v, and the server holds %q", opened, holds)
				}
			})
		})
	}
}

func TestAFrequentSmallFileGetsADelegationAndNoOpen(t *testing.T) {
	mounted(t, func(t *testing.T, w *world) {
		handle := w.file()
		_, err := w.OpenSmall(t.Context(), nil, handle, nfs.SmallOpen{Revalidate: true, Frequent: true})
		must(t, err)
		equal(t, []any{w.Delegated(handle), w.holds()}, []any{true, "delegation"})
	})
}

func TestALingeringOpenIsAlwaysClosed(t *testing.T) {
	create := func(t *testing.T, w *world, name string) nfs.File {
		created, err := w.Create(t.Context(), nil, nfs.Name{Dir: top, Name: name}, nfs.NewFile{Mode: 0o644, Open: nfs.OpenWrite})
		must(t, err)
		return created.File
	}
	for name, c := range map[string]struct {
		mishap func(*world)
		// rides says that the first file is closed by the time that the second is written.
		rides bool
	}{
		"it rides":            {func(*world) {}, true},
		"the reply is lost":   {func(w *world) { w.script(v4.OP_WRITE, replyLost) }, true},
		"the CLOSE fails":     {func(w *world) { w.fail(v4.OP_CLOSE, v4.NFS4ERR_DELAY) }, false},
		"the WRITE must wait": {func(w *world) { w.fail(v4.OP_WRITE, v4.NFS4ERR_DELAY) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			mounted(t, func(t *testing.T, w *world) {
				first, second := create(t, w, "first"), create(t, w, "second")
				must(t, first.Close(t.Context()))
				equal(t, w.holds(), "open open")
				c.mishap(w)
				must(t, write(second))
				if synctest.Wait(); c.rides {
					equal(t, w.holds(), "open")
				}
				must(t, second.Close(t.Context()))
				time.Sleep(time.Minute)
				equal(t, w.holds(), "")
			}, lingering)
		})
	}
}

func TestWriteAndSetSaysWhetherItHasSet(t *testing.T) {
	for _, refused := range []bool{false, true} {
		mounted(t, func(t *testing.T, w *world) {
			f := open(t, w, w.file(), nfs.OpenWrite)
			if refused {
				w.fail(v4.OP_SETATTR, v4.NFS4ERR_PERM)
			}
			result, set, err := f.WriteAndSet(t.Context(), 0, buf.Wrap([]byte("c")), nfs.SetAttr{Mode: new(nfs.Mode(0o644))})
			must(t, err)
			equal(t, []any{result.Count, result.Stable, set}, []any{1, true, !refused})
		})
	}
}

func TestAFileThatIsCreatedWithItsContentLeavesNoOpen(t *testing.T) {
	for _, failing := range []v4.NfsOpnum4{v4.OP_ILLEGAL, v4.OP_WRITE, v4.OP_SETATTR, v4.OP_CLOSE, v4.OP_GETATTR} {
		mounted(t, func(t *testing.T, w *world) {
			w.fail(failing, v4.NFS4ERR_IO)
			content := &nfs.Content{Data: []byte("content"), Set: nfs.SetAttr{Mode: new(nfs.Mode(0o644))}}
			created, err := w.Create(t.Context(), nil, nfs.Name{Dir: top, Name: "new"}, nfs.NewFile{Mode: 0o600, Content: content})
			must(t, err)
			must(t, created.File.Close(t.Context()))
			equal(t, []any{created.Complete, w.holds()}, []any{failing == v4.OP_ILLEGAL, ""})
		})
	}
}
