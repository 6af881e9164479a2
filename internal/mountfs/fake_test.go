package mountfs

import (
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/buf"
	"rdmafs/internal/export"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/nfs"
	"rdmafs/internal/options"
	"rdmafs/internal/sys/invariant"
	"rdmafs/internal/vfs"
)

func init() { invariant.Enabled = true }

const fakeTransfer = 64 << 10

// fakeServer is a directory with the one file "f". Its calls take random times, so they overtake each other.
type fakeServer struct {
	nfs.Ops

	mu            sync.Mutex
	random        *rand.Rand
	data, durable []byte
	change        nfs.Change
	dirChange     nfs.Change
	verifier      nfs.Verifier
	calls         map[string]int
	readBytes     int
	// short makes it move only part of what is asked. refuse is the error of each WRITE.
	short  bool
	refuse error
	// bareReads leaves the attributes out of a READ's reply, as on version 4.
	bareReads bool
	// removed says that "f" has no name left, though its handle still works. oldLinks keeps that out of its link count.
	removed, oldLinks bool
	// gone has the server refuse to read "f". atime is its access time, in seconds after its last change.
	gone  bool
	atime int64
	// keep is each small open's Keep.
	keep func(context.Context) error
	// closing holds up each close, and renaming each rename, until it is closed.
	closing, renaming chan struct{}
	// renamesUnseen has a rename fail although it has replaced "f", as one that a restart has run twice does.
	renamesUnseen, replaced bool
	// pages answers listings.
	pages func(nfs.Position) (nfs.Page, error)
}

type fakeFile struct {
	nfs.File
	*fakeServer
}

// mountFake must be called in a synctest bubble.
func mountFake(t testing.TB, seed uint64, mountOptions string) (*fakeServer, *filesystem) {
	settings, err := options.Parse(mountOptions)
	must(t, err)
	server := &fakeServer{random: rand.New(rand.NewPCG(seed, 0)), calls: map[string]int{}}
	log := logrus.New()
	log.SetOutput(io.Discard)
	fs := newFS(export.New(server, settings, log))
	t.Cleanup(func() {
		_ = fs.Close(context.Background())
		if c := fs.Counters(); c.MemoryBytes.Load() != 0 || c.UnwrittenBytes.Load() != 0 || buf.InUse() != 0 {
			t.Errorf("%d bytes of memory and %d unwritten are left", buf.InUse(), c.UnwrittenBytes.Load())
		}
	})
	return server, fs
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// file is an open of "f".
type file struct {
	vfs.File
	fs   *filesystem
	node *inode.Inode
}

func openFake(t testing.TB, fs *filesystem) *file {
	entry, err := fs.Lookup(t.Context(), nil, vfs.Name{Dir: vfs.Root, Name: "f"}, nil)
	must(t, err)
	f, err := fs.Open(t.Context(), nil, entry.Node, syscall.O_RDWR, false)
	if errors.Is(err, syscall.ESTALE) { // The file has shrunk, and the kernel would try again.
		f, err = fs.Open(t.Context(), nil, entry.Node, syscall.O_RDWR, true)
	}
	must(t, err)
	n, err := fs.mount.Get(entry.Node)
	must(t, err)
	return &file{f, fs, n}
}

// serve runs one call between two random delays.
func (s *fakeServer) serve(name string, work func()) {
	s.mu.Lock()
	there, back := s.random.Int64N(1000), s.random.Int64N(1000)
	s.calls[name]++
	s.mu.Unlock()
	time.Sleep(time.Duration(there) * time.Microsecond)
	s.with(work)
	time.Sleep(time.Duration(back) * time.Microsecond)
}

func (s *fakeServer) with(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	work()
}

// takeCalls returns the calls since it was last asked.
func (s *fakeServer) takeCalls() (calls map[string]int) {
	s.with(func() {
		calls = maps.Clone(s.calls)
		clear(s.calls)
	})
	return calls
}

func (s *fakeServer) crash() {
	s.with(func() { s.data, s.verifier, s.change = slices.Clone(s.durable), s.verifier+1, s.change+1 })
}

// replace is another client's change.
func (s *fakeServer) replace(data []byte) {
	s.with(func() { s.data, s.durable, s.change = slices.Clone(data), slices.Clone(data), s.change+1 })
}

func resized(data []byte, size int) []byte {
	return append(data, make([]byte, max(0, size-len(data)))...)[:size]
}

func overwritten(data []byte, offset int, with []byte) []byte {
	data = resized(data, max(len(data), offset+len(with)))
	copy(data[offset:], with)
	return data
}

func (s *fakeServer) attr(object nfs.Handle) *nfs.Attr {
	if object == "root" {
		return &nfs.Attr{Type: nfs.Directory, FileID: 1, Change: s.dirChange}
	}
	links := uint32(1)
	if s.removed && !s.oldLinks {
		links = 0
	}
	return &nfs.Attr{Type: nfs.Regular, FileID: 2, Links: links, Size: uint64(len(s.data)), Used: uint64(len(s.data)), Change: s.change, Atime: nfs.Time{Seconds: s.atime}}
}

func (s *fakeServer) portion(n int) int {
	if s.short && n > 1 {
		return 1 + s.random.IntN(n)
	}
	return n
}

func (s *fakeServer) Root() nfs.Entry           { return nfs.Entry{Handle: "root", Attr: *s.attr("root")} }
func (s *fakeServer) Delegated(nfs.Handle) bool { return false }

func (s *fakeServer) Limits() nfs.Limits {
	return nfs.Limits{MaxRead: fakeTransfer, MaxWrite: fakeTransfer, MaxName: 255, MaxFileSize: 1 << 40}
}

func (s *fakeServer) GetAttr(_ context.Context, _ *nfs.Identity, object nfs.Handle) (attr nfs.Attr, _ error) {
	s.serve("GETATTR", func() { attr = *s.attr(object) })
	return attr, nil
}

func (s *fakeServer) Access(_ context.Context, who *nfs.Identity, object nfs.Handle) (access nfs.Access, update nfs.Update, _ error) {
	s.serve("ACCESS", func() { update.After = s.attr(object) })
	if who == nil || who.UID == 0 {
		access = nfs.AccessAll
	}
	return access, update, nil
}

func (s *fakeServer) Lookup(_ context.Context, _ *nfs.Identity, name nfs.Name) (entry nfs.Entry, update nfs.Update, err error) {
	s.serve("LOOKUP", func() {
		entry, update.After = nfs.Entry{Handle: "f", Attr: *s.attr("f")}, s.attr("root")
		if name.Name != "f" || s.removed {
			err = nfs.ErrNoEnt
		} else if s.replaced {
			entry.Handle = "another"
		}
	})
	return entry, update, err
}

func (s *fakeServer) Remove(context.Context, *nfs.Identity, nfs.Name, bool) (update nfs.Update, _ error) {
	s.serve("REMOVE", func() {
		s.removed, s.change, s.dirChange = true, s.change+1, s.dirChange+1
		update.After = s.attr("root")
	})
	return update, nil
}

// Link and Rename leave "f" as it is. Only Remove takes its name.
func (s *fakeServer) Link(context.Context, *nfs.Identity, nfs.Handle, nfs.Name) (nfs.Update, error) {
	return nfs.Update{}, nil
}

func (s *fakeServer) Rename(context.Context, *nfs.Identity, nfs.Name, nfs.Name) (from, to nfs.Update, _ error) {
	if s.renaming != nil {
		<-s.renaming
	}
	if s.renamesUnseen {
		s.with(func() { s.replaced = true })
		return from, to, nfs.ErrNoEnt
	}
	return from, to, nil
}

func (s *fakeServer) ReadDir(_ context.Context, _ *nfs.Identity, _ nfs.Handle, position nfs.Position) (page nfs.Page, err error) {
	if s.pages == nil {
		return page, nfs.ErrAccess
	}
	s.serve("READDIR", func() { page, err = s.pages(position) })
	return page, err
}

func (s *fakeServer) Open(context.Context, *nfs.Identity, nfs.Handle, nfs.OpenMode) (nfs.Opened, error) {
	return nfs.Opened{File: fakeFile{fakeServer: s}}, nil
}

// OpenSmall is version 3's, but for making its calls in turn.
func (s *fakeServer) OpenSmall(ctx context.Context, who *nfs.Identity, file nfs.Handle, open nfs.SmallOpen) (nfs.Opened, error) {
	opened := nfs.Opened{File: fakeFile{fakeServer: s}, Keep: s.keep}
	if open.Revalidate {
		access, update, _ := s.Access(ctx, who, file)
		opened.Access, opened.Attr = access, update.After
	}
	if open.Into.Len() > 0 {
		if result, err := opened.File.Read(ctx, 0, open.Into); err == nil {
			opened.Read = &result
		}
	}
	return opened, nil
}

func (f fakeFile) Close(context.Context) error {
	if f.closing != nil {
		<-f.closing
	}
	return nil
}

func (f fakeFile) Read(_ context.Context, offset uint64, into buf.Span) (result nfs.ReadResult, err error) {
	f.serve("READ", func() {
		if f.gone {
			err = nfs.ErrStale
			return
		}
		rest := f.data[min(int(offset), len(f.data)):]
		n := copy(into.Bytes[:f.portion(into.Len())], rest)
		f.readBytes += n
		result = nfs.ReadResult{Count: n, EOF: n == len(rest)}
		if !f.bareReads {
			result.After = f.attr("f")
		}
	})
	return result, err
}

func (f fakeFile) Write(ctx context.Context, offset uint64, data buf.Span, stable bool) (result nfs.WriteResult, err error) {
	f.serve("WRITE", func() {
		if err = f.refuse; err != nil {
			return
		}
		taken := data.Bytes[:f.portion(data.Len())]
		if f.data = overwritten(f.data, int(offset), taken); stable {
			f.durable = overwritten(f.durable, int(offset), taken)
		}
		f.change++
		result = nfs.WriteResult{Count: len(taken), Stable: stable, Verifier: f.verifier, Update: nfs.Update{After: f.attr("f")}}
	})
	if err == context.DeadlineExceeded { //nolint:errorlint // The test's own sign for a server that is away.
		<-ctx.Done()
	}
	return result, err
}

func (f fakeFile) Commit(context.Context) (verifier nfs.Verifier, update nfs.Update, _ error) {
	f.serve("COMMIT", func() { f.durable, verifier, update.After = slices.Clone(f.data), f.verifier, f.attr("f") })
	return verifier, update, nil
}

func (f fakeFile) SetAttr(_ context.Context, change nfs.SetAttr) (update nfs.Update, _ error) {
	f.serve("SETATTR", func() {
		f.data, f.durable = resized(f.data, int(*change.Size)), resized(f.durable, int(*change.Size))
		f.change++
		update.After = f.attr("f")
	})
	return update, nil
}
