package groups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/nfs"
	"rdmafs/internal/rpc"
)

// member returns a user with the primary group 100, and the groups from 1 to count.
func member(count uint32) *nfs.Identity {
	who := &nfs.Identity{UID: 7, GID: 100}
	for group := range count {
		who.Groups = append(who.Groups, group+1)
	}
	return who
}

// server grants an object to its group alone. A name is its object's handle. Like version 3, it is not asked at an open.
type server struct {
	nfs.Ops
	groups map[nfs.Handle]uint32
	calls  []string
	open   int
}

type openFile struct {
	nfs.File
	server *server
	who    *nfs.Identity
	handle nfs.Handle
}

func newServer(self *nfs.Identity) (*server, nfs.Ops) {
	s := &server{groups: map[nfs.Handle]uint32{"root": 20, "dir": 21, "file": 22, "foreign": 99}}
	log := logrus.New()
	log.SetOutput(io.Discard)
	return s, Wrap(s, self, log)
}

func (s *server) check(call string, who *nfs.Identity, objects ...nfs.Handle) error {
	s.calls = append(s.calls, call)
	for _, object := range objects {
		if group := s.groups[object]; !slices.Contains(who.Groups[:min(len(who.Groups), rpc.MaxGroups)], group) {
			return nfs.ErrAccess
		}
	}
	return nil
}

func (s *server) entry(object nfs.Handle) nfs.Entry {
	return nfs.Entry{Handle: object, Attr: nfs.Attr{GID: s.groups[object]}}
}

func (s *server) Root() nfs.Entry           { return s.entry("root") }
func (s *server) Delegated(nfs.Handle) bool { return false }

func (s *server) GetAttr(_ context.Context, who *nfs.Identity, object nfs.Handle) (nfs.Attr, error) {
	return s.entry(object).Attr, s.check("GETATTR", who)
}

func (s *server) Access(_ context.Context, who *nfs.Identity, object nfs.Handle) (rights nfs.Access, _ nfs.Update, _ error) {
	if s.check("ACCESS", who, object) == nil {
		rights = nfs.AccessAll
	}
	return rights, nfs.Update{After: new(s.entry(object).Attr)}, nil
}

func (s *server) Lookup(_ context.Context, who *nfs.Identity, name nfs.Name) (nfs.Entry, nfs.Update, error) {
	if err := s.check("LOOKUP", who, name.Dir); err != nil {
		return nfs.Entry{}, nfs.Update{}, err
	}
	return s.entry(nfs.Handle(name.Name)), nfs.Update{}, nil
}

func (s *server) Open(_ context.Context, who *nfs.Identity, handle nfs.Handle, _ nfs.OpenMode) (nfs.Opened, error) {
	s.open++
	return nfs.Opened{File: &openFile{server: s, who: who, handle: handle}}, nil
}

// Create finds a file. For writing it checks the file's rights too, as version 4 does.
func (s *server) Create(ctx context.Context, who *nfs.Identity, name nfs.Name, spec nfs.NewFile) (nfs.Created, error) {
	objects := []nfs.Handle{name.Dir}
	if spec.Open == nfs.OpenWrite {
		objects = append(objects, nfs.Handle(name.Name))
	}
	if err := s.check("CREATE", who, objects...); err != nil {
		return nfs.Created{}, err
	}
	opened, err := s.Open(ctx, who, nfs.Handle(name.Name), spec.Open)
	return nfs.Created{Entry: s.entry(nfs.Handle(name.Name)), File: opened.File}, err
}

func (f *openFile) Commit(context.Context) (nfs.Verifier, nfs.Update, error) {
	return 0, nfs.Update{}, f.server.check("COMMIT", f.who, f.handle)
}

func (f *openFile) Close(context.Context) error {
	f.server.open--
	return nil
}

func (s *server) wantCalls(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(s.calls, " "); got != want {
		t.Errorf("the calls were %q, want %q", got, want)
	}
	s.calls = nil
}

func (s *server) wantUsable(t *testing.T, f nfs.File, err error) {
	t.Helper()
	if err == nil {
		_, _, err = f.Commit(t.Context())
		err = errors.Join(err, f.Close(t.Context()))
	}
	if err != nil || s.open != 0 {
		t.Errorf("got %v, and %d files are left open", err, s.open)
	}
}

func TestChoose(t *testing.T) {
	for _, c := range []struct {
		wanted []uint32
		want   string
	}{
		{[]uint32{3, 100, 99}, "[1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16]"},
		{[]uint32{40, 40}, "[40 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]"},
		{[]uint32{16, 99, 17, 100}, "[16 17 1 2 3 4 5 6 7 8 9 10 11 12 13 14]"},
	} {
		if got := Choose(member(40), c.wanted...); fmt.Sprint(got.Groups) != c.want || got.UID != 7 || got.GID != 100 {
			t.Errorf("for %v: got %v, want %s", c.wanted, got, c.want)
		}
	}
}

func TestThePrimaryGroupTakesNoPlace(t *testing.T) {
	who := member(17)
	if Check(who) == nil {
		t.Error("17 groups are said to fit")
	}
	if who.GID = 1; Check(who) != nil || !slices.Equal(Choose(who).Groups, who.Groups[1:]) {
		t.Errorf("got %v and %v", Check(who), Choose(who))
	}
}

func TestFewGroupsCostNothing(t *testing.T) {
	s, export := newServer(member(40))
	who := member(16)
	lookUp := func() { _, _, _ = export.Lookup(t.Context(), who, nfs.Name{Dir: "dir", Name: "file"}) }
	lookUp()
	s.wantCalls(t, "LOOKUP")
	if n := testing.AllocsPerRun(100, func() { s.calls = s.calls[:0]; lookUp() }); n != 0 {
		t.Errorf("a call allocates %v times", n)
	}
}

func TestCallsOfALookup(t *testing.T) {
	s, export := newServer(member(40))
	lookUp := func(dir nfs.Handle, name string, want error, calls string) {
		t.Helper()
		if _, _, err := export.Lookup(t.Context(), nil, nfs.Name{Dir: dir, Name: name}); !errors.Is(err, want) {
			t.Errorf("%s in %s: got %v, want %v", name, dir, err, want)
		}
		s.wantCalls(t, calls)
	}
	lookUp("root", "dir", nil, "LOOKUP")
	lookUp("dir", "file", nil, "LOOKUP")
	s.groups["dir"] = 30
	lookUp("dir", "file", nil, "LOOKUP GETATTR LOOKUP")
	s.groups["unseen"] = 31
	lookUp("unseen", "foreign", nil, "GETATTR LOOKUP")
	lookUp("foreign", "file", nfs.ErrAccess, "LOOKUP GETATTR")
}

func TestAGroupThatHasChanged(t *testing.T) {
	s, export := newServer(member(40))
	opened, err := export.Open(t.Context(), nil, "file", nfs.OpenWrite)
	s.wantUsable(t, opened.File, err)
	s.wantCalls(t, "GETATTR ACCESS COMMIT")

	s.groups["file"] = 30
	opened, err = export.Open(t.Context(), nil, "file", nfs.OpenWrite)
	s.wantUsable(t, opened.File, err)
	s.wantCalls(t, "ACCESS ACCESS COMMIT")

	s.groups["file"] = 31
	if rights, _, err := export.Access(t.Context(), nil, "file"); rights != nfs.AccessAll || opened.Access != nfs.AccessAll || err != nil {
		t.Errorf("the rights are %v and %v: %v", opened.Access, rights, err)
	}
	s.wantCalls(t, "ACCESS ACCESS")
}

func TestCreateFindsAFileOfAnotherGroup(t *testing.T) {
	for _, mode := range []nfs.OpenMode{nfs.OpenRead, nfs.OpenWrite} {
		s, export := newServer(member(40))
		created, err := export.Create(t.Context(), nil, nfs.Name{Dir: "root", Name: "file"}, nfs.NewFile{Open: mode})
		s.wantUsable(t, created.File, err)
	}
}
