package nfs3

import (
	"context"
	"encoding/binary"
	"math"
	"strings"
	"testing"

	v3 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"

	"rdmafs/internal/nfs"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

func TestAnOddFileDoesNotFailAListing(t *testing.T) {
	bare, late, vast := nfs.Entry{Attr: nfs.Attr{FileID: 10}}, someEntry, someEntry
	late.Attr.Atime.Nanoseconds, late.Attr.Ctime.Nanoseconds, late.Attr.Change = 999_999_999, 999_999_999, 17e9
	vast.Attr.Used = math.MaxInt64
	for name, c := range map[string]struct {
		spoil  func(*v3.Fattr3)
		handle string
		want   nfs.Entry
	}{
		"nanoseconds":   {func(a *v3.Fattr3) { a.Atime.Nseconds, a.Ctime.Nseconds = math.MaxUint32, 2e9 }, "file", late},
		"used":          {func(a *v3.Fattr3) { a.Used = math.MaxUint64 }, "file", vast},
		"size":          {func(a *v3.Fattr3) { a.Size = 1 << 63 }, "file", bare},
		"no type":       {func(a *v3.Fattr3) { a.Type = 0 }, "file", bare},
		"type":          {func(a *v3.Fattr3) { a.Type = 257 }, "file", bare},
		"no handle":     {func(*v3.Fattr3) {}, "", bare},
		"a long handle": {func(*v3.Fattr3) {}, strings.Repeat("h", 65), bare},
	} {
		t.Run(name, func(t *testing.T) {
			odd := wireAttr
			c.spoil(&odd)
			var e xdr.Encoder
			e.Fixed(make([]byte, 4*xdr.Unit)) // Success, no attributes of the directory, and a verifier.
			entry := func(name string, attr v3.Fattr3, handle string) {
				e.Bool(true)
				e.Uint64(10)
				e.String(name)
				e.Uint64(1)
				e.Fixed(encode(&v3.PostOpAttr_TRUE{Attributes: attr}))
				e.Bool(true)
				e.String(handle)
			}
			entry("odd", odd, c.handle)
			entry("next", wireAttr, "file")
			e.Uint64(1) // No more entries, and the end.
			page, err := clientOf(parrot(e.Bytes())).ReadDir(t.Context(), nil, "dir", nfs.Position{})
			must(t, err)
			equal(t, page.Entries, []nfs.DirEntry{{Name: "odd", Cookie: 1, Entry: c.want}, {Name: "next", Cookie: 1, Entry: someEntry}})
		})
	}
}

func TestAnExclusiveCreateOutlastsOddTimes(t *testing.T) {
	odd, dir := wireAttr, wireWCC
	odd.Atime.Nseconds = math.MaxUint32
	dir.Before = &v3.PreOpAttr_TRUE{Attributes: v3.WccAttr{Mtime: odd.Atime, Ctime: odd.Atime}}
	created, err := clientOf(play(t,
		step{"CREATE", nil, &v3.Create3res_NFS3_OK{Resok: v3.Create3resok{
			Obj: &v3.PostOpFh3_TRUE{Handle: fh("file")}, ObjAttributes: &v3.PostOpAttr_TRUE{Attributes: odd}, DirWcc: dir,
		}}},
		step{"SETATTR", nil, &v3.Setattr3res_NFS3_OK{Resok: v3.Setattr3resok{ObjWcc: wireWCC}}},
	)).Create(t.Context(), nil, someName, nfs.NewFile{Exclusive: true})
	must(t, err)
	equal(t, created.Entry, someEntry)
}

// timekeeper refuses a CREATE whose verifier would not do as nanoseconds.
type timekeeper struct{ t *testing.T }

func (k timekeeper) Call(_ context.Context, call *rpc.Call) (*rpc.Reply, error) {
	verifier := call.Args[len(call.Args)-8:]
	for _, order := range []binary.ByteOrder{binary.BigEndian, binary.LittleEndian} {
		if max(order.Uint32(verifier), order.Uint32(verifier[4:])) >= 1e9 {
			k.t.Fatalf("the verifier is %x", verifier)
		}
	}
	return nil, nfs.ErrExist
}

func TestAVerifierIsAValidTime(t *testing.T) {
	for range 100 {
		_, _ = clientOf(timekeeper{t}).Create(t.Context(), nil, someName, nfs.NewFile{Exclusive: true})
	}
}
