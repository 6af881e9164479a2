package mount

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	oracle "github.com/buildbarn/go-xdr/pkg/protocols/mount"
	"github.com/google/go-cmp/cmp"

	"rdmafs/internal/nfs"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

type fakeServer struct {
	results []byte
	call    *rpc.Call
}

func (s *fakeServer) Call(_ context.Context, call *rpc.Call) (*rpc.Reply, error) {
	s.call = call
	return rpc.NewReply(call, s.results), nil
}

func encode(value io.WriterTo) []byte {
	var b bytes.Buffer
	_, _ = value.WriteTo(&b)
	return b.Bytes()
}

func granted(handle string, flavors ...int32) []byte {
	return encode(&oracle.Mountres3_MNT3_OK{Mountinfo: oracle.Mountres3Ok{Fhandle: []byte(handle), AuthFlavors: flavors}})
}

func (s *fakeServer) expectCall(t *testing.T, number uint32, path string) {
	t.Helper()
	got, _, err := oracle.ReadDirpath(bytes.NewReader(s.call.Args))
	if p := s.call.Procedure; err != nil || got != path || p.Program != 100005 || p.Version != 3 || p.Number != number {
		t.Errorf("called %v with %q, %v", p, got, err)
	}
}

func TestMountAndUnmount(t *testing.T) {
	server := &fakeServer{results: granted("root!", 390003, 1)}
	root, flavors, err := Mount(t.Context(), server, "/data")
	if root != "root!" || !slices.Equal(flavors, []rpc.Flavor{390003, rpc.AuthSys}) || err != nil {
		t.Errorf("got %q, %v, %v", root, flavors, err)
	}
	server.expectCall(t, 1, "/data")
	if err := Unmount(t.Context(), server, "/data"); err != nil {
		t.Error(err)
	}
	server.expectCall(t, 3, "/data")
}

func TestMountFails(t *testing.T) {
	for name, c := range map[string]struct {
		path    string
		results []byte
		want    error
	}{
		"refused":      {"/", encode(&oracle.Mountres3_default{FhsStatus: oracle.MNT3ERR_ACCES}), nfs.ErrAccess},
		"long path":    {strings.Repeat("x", 1025), nil, nfs.ErrNameTooLong},
		"empty reply":  {"/", nil, xdr.ErrMalformed},
		"empty handle": {"/", granted(""), xdr.ErrMalformed},
		"many flavors": {"/", granted("h", make([]int32, maxFlavors+1)...), xdr.ErrMalformed},
	} {
		if _, _, err := Mount(t.Context(), &fakeServer{results: c.results}, c.path); !errors.Is(err, c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func twoExports() []byte {
	var b bytes.Buffer
	_, _ = oracle.WriteExports(&b, &oracle.Exportnode{
		ExDir: "/a", ExGroups: &oracle.Groupnode{GrName: "x", GrNext: &oracle.Groupnode{GrName: "*.test"}},
		ExNext: &oracle.Exportnode{ExDir: "/b"},
	})
	return b.Bytes()
}

func TestExports(t *testing.T) {
	got, err := Exports(t.Context(), &fakeServer{results: twoExports()})
	if diff := cmp.Diff([]Export{{"/a", []string{"x", "*.test"}}, {Path: "/b"}}, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
	if _, err := Exports(t.Context(), &fakeServer{results: twoExports()[:30]}); !errors.Is(err, xdr.ErrMalformed) {
		t.Errorf("a cut list: %v", err)
	}
}

func FuzzReplies(f *testing.F) {
	f.Add(granted("root", 1))
	f.Add(twoExports())
	f.Fuzz(func(t *testing.T, results []byte) {
		if root, _, err := Mount(t.Context(), &fakeServer{results: results}, "/"); (root == "") != (err != nil) {
			t.Errorf("got %q, %v", root, err)
		}
		if exports, _ := Exports(t.Context(), &fakeServer{results: results}); len(exports) > len(results)/12 {
			t.Errorf("%d exports in %d bytes", len(exports), len(results))
		}
	})
}
