package mountfs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/mountfs/openfile"
	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// watchedKernel records what it is told of sizes. It drops no data until unblocked is closed.
type watchedKernel struct {
	vfs.Kernel
	unblocked chan struct{}

	mu   sync.Mutex
	told []string
}

func (k *watchedKernel) record(notice string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.told = append(k.told, notice)
}

func (k *watchedKernel) DropAttributes(vfs.NodeID)        { k.record("attributes") }
func (k *watchedKernel) Extend(_ vfs.NodeID, size uint64) { k.record(fmt.Sprint("size ", size)) }

func (k *watchedKernel) DropData(vfs.NodeID) {
	<-k.unblocked
	k.record("data")
}

// wantTold first lets the notices that are on their way arrive.
func (k *watchedKernel) wantTold(t *testing.T, notice string) {
	t.Helper()
	synctest.Wait()
	if !slices.Contains(k.told, notice) {
		t.Errorf("the kernel was told only %q, and not %q", k.told, notice)
	}
}

// openGrown opens a file of 5 bytes, which another client then brings to 8. Only the kernel has not heard.
func openGrown(t *testing.T) (*file, *watchedKernel) {
	server, fs := mountFake(t, 1, "")
	server.replace([]byte("short"))
	f := openFake(t, fs)
	t.Cleanup(f.Release)
	server.replace([]byte("shortest"))
	must(t, f.node.Revalidate(t.Context(), nil))
	kernel := &watchedKernel{unblocked: make(chan struct{})}
	fs.Attach(kernel)
	return f, kernel
}

func TestGrowthReachesTheKernelOnceAndAheadOfTheReply(t *testing.T) {
	dropThenExtend := []string{"data", "size 8"}
	for name, test := range map[string]struct {
		request func(context.Context, *file) error
		want    []string
	}{
		"fstat": {want: dropThenExtend, request: func(ctx context.Context, f *file) error {
			_, err := f.Stat(ctx)
			return err
		}},
		"stat": {want: dropThenExtend, request: func(ctx context.Context, f *file) error {
			_, err := f.fs.GetAttr(ctx, nil, f.node.ID)
			return err
		}},
		// The kernel holds the directory's lock, so it is only made to ask again.
		"lookup": {want: []string{"attributes", "attributes"}, request: func(ctx context.Context, f *file) error {
			_, err := f.fs.Lookup(ctx, nil, vfs.Name{Dir: vfs.Root, Name: "f"}, nil)
			return err
		}},
		"fstat after a write past the end": {want: []string{"data", "size 9"}, request: func(ctx context.Context, f *file) error {
			if err := f.Write(ctx, 8, buf.Wrap([]byte("!")), 0); err != nil {
				return err
			}
			_, err := f.Stat(ctx)
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, kernel := openGrown(t)
				close(kernel.unblocked)
				must(t, test.request(t.Context(), f))
				must(t, test.request(t.Context(), f))
				if !slices.Equal(kernel.told, test.want) {
					t.Errorf("the kernel was told %q, want %q", kernel.told, test.want)
				}
			})
		})
	}
}

func TestAKilledCallerDoesNotWaitForNewsOfGrowth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, kernel := openGrown(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := f.Stat(ctx)
		must(t, err)
		close(kernel.unblocked)
		kernel.wantTold(t, "size 8")
	})
}

func TestGrowthReachesTheKernelIfTheFileShrinksWhileItsPagesAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, f, kernel := openWatched(t)
		resize := func(size int) {
			server.replace(make([]byte, size))
			must(t, f.node.Revalidate(t.Context(), nil))
		}
		resize(300)
		go func() { _, _ = f.Stat(t.Context()) }()
		time.Sleep(time.Second)
		resize(200)
		close(kernel.unblocked)
		kernel.wantTold(t, "size 200")
	})
}

func TestTheKernelIsGivenASizeThatItHasLost(t *testing.T) {
	losses := map[string]func(*testing.T, *fakeServer, *file){
		"a short read": func(t *testing.T, server *fakeServer, f *file) {
			server.with(func() { server.bareReads = true })
			server.replace(make([]byte, 1))
			data, err := f.Read(t.Context(), 0, 100, 0, nil)
			must(t, err)
			defer data.Release()
			if data.Len() != 1 {
				t.Fatalf("read %d bytes, want 1", data.Len())
			}
		},
		"an open with O_TRUNC beside a write": func(t *testing.T, _ *fakeServer, f *file) {
			other, err := f.fs.Open(t.Context(), nil, f.node.ID, syscall.O_WRONLY|syscall.O_TRUNC, false)
			must(t, err)
			defer other.Release()
			must(t, f.Write(t.Context(), 99, buf.Wrap([]byte("!")), syscall.O_DSYNC))
		},
		"a failed write that reaches the server": func(t *testing.T, _ *fakeServer, f *file) {
			killed, kill := context.WithCancel(t.Context())
			kill()
			if f.Write(killed, 299, buf.Wrap([]byte("!")), syscall.O_DSYNC) == nil {
				t.Fatal("the write has succeeded")
			}
			must(t, f.Sync(t.Context()))
		},
	}
	for name, lose := range losses {
		for _, reopens := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, reopened %v", name, reopens), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					server, fs := mountFake(t, 1, "")
					server.replace(make([]byte, 100))
					f := openFake(t, fs)
					defer func() { f.Release() }()
					kernel := &watchedKernel{unblocked: make(chan struct{})}
					close(kernel.unblocked)
					fs.Attach(kernel)

					lose(t, server, f)
					server.replace(make([]byte, 100))
					must(t, f.node.Revalidate(t.Context(), nil))
					if reopens {
						f.Release()
						time.Sleep(time.Second) // The closing ends in the background.
						f = openFake(t, fs)
					} else {
						_, err := f.Stat(t.Context())
						must(t, err)
					}
					kernel.wantTold(t, "size 100")
				})
			})
		}
	}
}

func TestATruncationCutsTheKernelsPagesThoughAnotherClientExtendsTheFileAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, f, kernel := openWatched(t)
		close(kernel.unblocked)
		stat, err := openfile.SetAttr(t.Context(), f.node, nil, nfs.SetAttr{Size: new(uint64(10))}, func() (nfs.Update, error) {
			server.replace(make([]byte, 100))
			return nfs.Update{}, nil
		})
		must(t, err)
		if stat.Size != 10 || stat.Fresh != 0 {
			t.Errorf("the kernel is to hold a size of %d for %v, want 10 for no time", stat.Size, stat.Fresh)
		}
		_, err = f.Stat(t.Context())
		must(t, err)
		kernel.wantTold(t, "size 100")
	})
}

func TestAnOpenRefreshesTheSizeOfAFileThatWasCutShortDuringOurWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, f, kernel := openWatched(t)
		close(kernel.unblocked)
		must(t, f.Write(t.Context(), 0, buf.Wrap([]byte("!")), 0))
		server.replace(make([]byte, 50))
		must(t, f.Sync(t.Context()))
		if again, err := f.fs.Open(t.Context(), nil, f.node.ID, syscall.O_RDWR, false); !errors.Is(err, syscall.ESTALE) {
			again.Release()
			t.Errorf("the open gave %v, want ESTALE, so that the kernel looks the file up again", err)
		}
	})
}
