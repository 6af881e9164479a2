package wire

import (
	"math"
	"strings"
	"testing"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/idmap"
)

func TestAnOddFileDoesNotFailAListing(t *testing.T) {
	file := func(kind int, size uint64, handle, owner string, used uint64, nanoseconds uint32) v4.Fattr4 {
		return fattr(pack(kind, uint64(2), size, handle, uint64(6), owner, used, &v4.Nfstime4{Nseconds: nanoseconds}),
			v4.FATTR4_TYPE, v4.FATTR4_CHANGE, v4.FATTR4_SIZE, v4.FATTR4_FILEHANDLE, v4.FATTR4_FILEID, v4.FATTR4_OWNER, v4.FATTR4_SPACE_USED, v4.FATTR4_TIME_ACCESS)
	}
	entry := func(uid uint32, used uint64, nanoseconds uint32) nfs.Entry {
		return nfs.Entry{Handle: "h", Attr: nfs.Attr{
			Type: nfs.Regular, Change: 2, FileID: 6, Links: 1, UID: uid, GID: idmap.Nobody, Used: used, Atime: nfs.Time{Nanoseconds: nanoseconds},
		}}
	}
	long, bare, numberless := strings.Repeat("x", 2000), nfs.Entry{Attr: nfs.Attr{FileID: 6}}, nfs.Entry{Attr: nfs.Attr{FileID: 5}}
	for name, c := range map[string]struct {
		attrs v4.Fattr4
		want  nfs.Entry
	}{
		"nanoseconds":              {file(1, 0, "h", "8", 0, math.MaxUint32), entry(8, 0, 999_999_999)},
		"used":                     {file(1, 0, "h", "8", math.MaxUint64, 0), entry(8, math.MaxInt64, 0)},
		"a long owner":             {file(1, 0, "h", long, 0, 0), entry(idmap.Nobody, 0, 0)},
		"no owner":                 {file(1, 0, "h", "", 0, 0), entry(idmap.Nobody, 0, 0)},
		"type":                     {file(9, 0, "h", "8", 0, 0), bare},
		"size":                     {file(1, 1<<63, "h", "8", 0, 0), bare},
		"no handle":                {file(1, 0, "", "8", 0, 0), bare},
		"a long handle":            {file(1, 0, long, "8", 0, 0), bare},
		"an error, and no values":  {fattr(pack(int(v4.NFS4ERR_IO)), v4.FATTR4_RDATTR_ERROR, v4.FATTR4_FILEID), numberless},
		"what was never asked for": {fattr(pack(1), v4.FATTR4_HIDDEN), numberless},
	} {
		t.Run(name, func(t *testing.T) {
			var page nfs.Page
			compound := alone(OpReadDir)
			compound.ReadDir(nfs.Position{}, 4096, owners, &page)
			next := &v4.Entry4{Cookie: 7, Name: "next", Attrs: file(1, 0, "h", "8", 0, 0)}
			list := v4.Dirlist4{Eof: true, Entries: &v4.Entry4{Cookie: 5, Name: "odd", Attrs: c.attrs, Nextentry: next}}
			equal(t, decodeOnly(compound, pack(0, &v4.Readdir4resok{Reply: list})), nil)
			equal(t, page.Entries, []nfs.DirEntry{{Name: "odd", Cookie: 5, Entry: c.want}, {Name: "next", Cookie: 7, Entry: entry(8, 0, 0)}})
			if c.want.Handle == "" {
				return
			}
			var attrs Attrs
			compound = alone(OpGetAttr)
			compound.GetAttr(detailedListing, owners, &attrs)
			equal(t, decodeOnly(compound, pack(0, &c.attrs)), nil)
			equal(t, attrs.Object(), &c.want.Attr)
		})
	}
}
