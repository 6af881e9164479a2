package mountfs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/sys/process"
	"rdmafs/internal/vfs"
)

func (k *watchedKernel) ExpireName(name vfs.Name) { k.record("name " + name.Name) }

// expect checks what the kernel has been told since it was last called.
func (k *watchedKernel) expect(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.Equal(k.told, want) {
		t.Errorf("the kernel was told %q, want %q", k.told, want)
	}
	k.told = nil
}

// openWatched opens a file of 100 bytes.
func openWatched(t *testing.T) (*fakeServer, *file, *watchedKernel) {
	server, fs := mountFake(t, 1, "")
	server.replace(make([]byte, 100))
	f := openFake(t, fs)
	t.Cleanup(f.Release)
	kernel := &watchedKernel{unblocked: make(chan struct{})}
	fs.Attach(kernel)
	return server, f, kernel
}

// placed is a request of the kernel's.
type placed struct {
	context.Context
	place     uint64
	truncator process.Truncator
}

func (p placed) Place() uint64 { return p.place }
func (placed) Caller() int     { return 0 }

func (p placed) Truncator() process.Truncator { return p.truncator }

func TestPagesAreDroppedAfterAWriteThatAReadHasOvertaken(t *testing.T) {
	type read struct{ place, offset uint64 }
	dropped := []string{"data"}
	for name, test := range map[string]struct {
		reads []read
		want  []string
	}{
		"an earlier read":            {reads: []read{{8, 0}}},
		"a later read of other data": {reads: []read{{12, 10}}},
		"a later read of its data":   {reads: []read{{12, 0}, {14, 10}}, want: dropped},
		"many earlier reads":         {reads: slices.Repeat([]read{{8, 0}}, 50)},
		"one that is long forgotten": {reads: append([]read{{12, 0}}, slices.Repeat([]read{{8, 50}}, 50)...), want: dropped},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, f, kernel := openWatched(t)
				close(kernel.unblocked)
				for _, r := range test.reads {
					data, err := f.Read(placed{Context: t.Context(), place: r.place}, r.offset, 10, 0, nil)
					must(t, err)
					data.Release()
				}
				must(t, f.Write(placed{Context: t.Context(), place: 10}, 0, buf.Span{Bytes: []byte("0123456789")}, 0))
				kernel.expect(t, test.want...)
			})
		})
	}
}

// threaded is a request of one of the programs' threads.
type threaded struct {
	placed
	thread int
}

func (r threaded) Caller() int { return r.thread }

func (k *watchedKernel) DropRange(vfs.NodeID, uint64, int) { k.record("range") }

func TestPagesAreDroppedIfAnotherThreadMayHaveReadThemDuringAWrite(t *testing.T) {
	type read struct {
		thread int
		offset uint64
	}
	const writer = 7
	dropped := []string{"range"}
	for name, test := range map[string]struct {
		reads []read
		want  []string
	}{
		"no read":                  {},
		"the writer's own reads":   {reads: slices.Repeat([]read{{writer, 0}}, 50)},
		"another's, of other data": {reads: []read{{8, 10}}},
		"another's, of its data":   {reads: []read{{8, 0}, {writer, 10}}, want: dropped},
		"an unknown thread's":      {reads: []read{{0, 0}}, want: dropped},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, f, kernel := openWatched(t)
				close(kernel.unblocked)
				for _, r := range test.reads {
					data, err := f.Read(threaded{placed{Context: t.Context(), place: 8}, r.thread}, r.offset, 10, 0, nil)
					must(t, err)
					data.Release()
				}
				f.FilledPages(threaded{placed{Context: t.Context(), place: 10}, writer}, 0, 10)
				kernel.expect(t, test.want...)
				f.FilledPages(threaded{placed{Context: t.Context(), place: 12}, writer}, 0, 10)
				kernel.expect(t)
			})
		})
	}
}

func TestAReadUnderWayIncludesTheWriteThatItHasOvertaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, f, kernel := openWatched(t)
		close(kernel.unblocked)
		var writer sync.WaitGroup
		defer writer.Wait()
		writer.Go(func() {
			time.Sleep(time.Nanosecond)
			must(t, f.Write(placed{Context: t.Context(), place: 10}, 0, buf.Span{Bytes: []byte("new")}, 0))
		})
		data, err := f.Read(placed{Context: t.Context(), place: 12}, 0, 3, 0, nil)
		must(t, err)
		defer data.Release()
		if got := string(data[0].Bytes); got != "new" {
			t.Errorf("the read gave %q", got)
		}
	})
}

func TestStatReturnsOnlyWhenOutdatedPagesAreGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, f, kernel := openWatched(t)
		server.replace([]byte("shorter"))
		must(t, f.node.Revalidate(t.Context(), nil))
		go func() {
			_, _ = f.Stat(t.Context())
			kernel.record("reply")
		}()
		kernel.expect(t)
		close(kernel.unblocked)
		kernel.expect(t, "data", "reply")
	})
}

func TestCloseOutdatesTheTimesOfAFileThatAMappingMayHaveWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, f, kernel := openWatched(t)
		must(t, f.Flush(t.Context()))
		kernel.expect(t)
		must(t, f.Write(t.Context(), 0, buf.Span{Bytes: []byte("new")}, 0))
		must(t, f.Flush(t.Context()))
		kernel.expect(t, "attributes")
	})
}

func TestTheNameOfAnOpenFileIsNotTrustedOnceItsRemoverIsKilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, f, kernel := openWatched(t)
		close(kernel.unblocked)
		server.renaming = make(chan struct{})
		defer close(server.renaming)
		killed, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := f.fs.Unlink(killed, nil, vfs.Name{Dir: vfs.Root, Name: "f"}); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the unlink gave %v", err)
		}
		kernel.expect(t, "name f")
		if name := f.node.Names.Latest(); name.Dir.Find(name.Name).IsTrusted {
			t.Error("a lookup would be answered without the server")
		}
	})
}

func TestAnOpenThatIsRefusedLeavesNoAttributesForItsSecondTryToDrop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, f, kernel := openWatched(t)
		close(kernel.unblocked)
		server.replace(nil)
		must(t, f.node.Revalidate(t.Context(), nil))
		name := f.node.Names.Latest()
		name.Dir.Unbind(name.Name, &f.node.Names)
		kernel.expect(t, "data")
		if _, err := f.fs.Open(t.Context(), nil, f.node.ID, syscall.O_RDONLY, false); !errors.Is(err, syscall.ESTALE) {
			t.Fatalf("got %v, want ESTALE", err)
		}
		kernel.expect(t, "attributes")
	})
}

// A read does not ask while the kernel has fresh attributes, and so would get the outdated pages.
func TestNoReplyLeasesAttributesWhileOutdatedPagesRemain(t *testing.T) {
	for name, request := range map[string]func(context.Context, *file) (vfs.Stat, error){
		"a truncation": func(ctx context.Context, f *file) (vfs.Stat, error) {
			return f.SetAttr(ctx, vfs.SetAttr{Size: new(uint64(100))})
		},
		"a lookup": func(ctx context.Context, f *file) (vfs.Stat, error) {
			entry, err := f.fs.Lookup(ctx, nil, vfs.Name{Dir: vfs.Root, Name: "f"}, nil)
			return entry.Stat, err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, f, kernel := openWatched(t)
				f.node.DropData()
				during, err := request(t.Context(), f)
				close(kernel.unblocked)
				must(t, err)
				synctest.Wait()
				after, err := request(t.Context(), f)
				must(t, err)
				if during.Fresh != 0 || after.Fresh == 0 {
					t.Errorf("the lease is %v during the drop and %v after it, want one only after it", during.Fresh, after.Fresh)
				}
			})
		})
	}
}
