package nfsd

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/buildbarn/go-xdr/pkg/protocols/mount"
	v3 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"
	"github.com/sirupsen/logrus"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/service"
	"rdmafs/internal/server/export"
	"rdmafs/internal/xdr"
)

// fixture serves a directory that holds dir/, file and link.
type fixture struct {
	testing.TB
	path             string
	service          *service.Service
	xid              uint32
	root, file, link v3.NfsFh3
	// anyNames says that the directory may hold names that are not ASCII.
	anyNames bool
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{TB: t, path: t.TempDir()}
	f.must(os.Mkdir(filepath.Join(f.path, "dir"), 0o755))
	f.must(os.WriteFile(filepath.Join(f.path, "file"), []byte("hello"), 0o644))
	f.must(os.Symlink("dir", filepath.Join(f.path, "link")))
	e, err := export.Open(f.path, false, logrus.New())
	f.must(err)
	t.Cleanup(e.Close)
	f.service, f.root = service.New(Procedures(e)...), v3.NfsFh3{Data: []byte(e.Root())}
	for name, handle := range map[string]*v3.NfsFh3{"file": &f.file, "link": &f.link} {
		found := decode(f, f.results(wire.Lookup, &v3.Lookup3args{What: v3.Diropargs3{Dir: f.root, Name: name}}), v3.ReadLookup3res)
		*handle = found.(*v3.Lookup3res_NFS3_OK).Resok.Object
	}
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func encode(value io.WriterTo) []byte {
	var b bytes.Buffer
	_, _ = value.WriteTo(&b)
	return b.Bytes()
}

// send returns the results, and whether the call was accepted.
func (f *fixture) send(procedure rpc.Procedure, args []byte) ([]byte, bool) {
	f.xid++
	var e xdr.Encoder
	for _, word := range []uint32{f.xid, 0, 2, uint32(procedure.Program), procedure.Version, procedure.Number, 0, 0, 0, 0} {
		e.Uint32(word)
	}
	reply := f.service.Handle(f.Context(), rpc.Peer{}, append(e.Bytes(), args...))
	defer reply.Payload.Release()
	parts := reply.Parts()
	offset, ok := rpc.ResultsOffset(reply.Head)
	return bytes.Join(parts[:], nil)[offset:], ok
}

func (f *fixture) results(procedure rpc.Procedure, args io.WriterTo) []byte {
	f.Helper()
	results, ok := f.send(procedure, encode(args))
	if !ok {
		f.Fatal(procedure.Name, "was rejected")
	}
	return results
}

// decode has an independent decoder read all of results.
func decode[T any](f *fixture, results []byte, read func(io.Reader) (T, int64, error)) T {
	f.Helper()
	value, n, err := read(bytes.NewReader(results))
	if f.anyNames && err != nil && strings.Contains(err.Error(), "non-ASCII") {
		f.Skip("a name may be any bytes, but the independent decoder takes only ASCII")
	}
	if err != nil || n != int64(len(results)) {
		f.Fatalf("%T took %d of %d bytes: %v", value, n, len(results), err)
	}
	return value
}

func statusBy[T interface{ GetStatus() v3.Nfsstat3 }](read func(io.Reader) (T, int64, error)) func(*fixture, []byte) nfs.Status {
	return func(f *fixture, results []byte) nfs.Status { return nfs.Status(decode(f, results, read).GetStatus()) }
}

var statusOfResults = map[rpc.Procedure]func(*fixture, []byte) nfs.Status{
	wire.GetAttr: statusBy(v3.ReadGetattr3res), wire.SetAttr: statusBy(v3.ReadSetattr3res), wire.Lookup: statusBy(v3.ReadLookup3res),
	wire.Access: statusBy(v3.ReadAccess3res), wire.ReadLink: statusBy(v3.ReadReadlink3res), wire.Read: statusBy(v3.ReadRead3res),
	wire.Write: statusBy(v3.ReadWrite3res), wire.Create: statusBy(v3.ReadCreate3res), wire.Mkdir: statusBy(v3.ReadMkdir3res),
	wire.Symlink: statusBy(v3.ReadSymlink3res), wire.Mknod: statusBy(v3.ReadMknod3res), wire.Remove: statusBy(v3.ReadRemove3res),
	wire.Rmdir: statusBy(v3.ReadRmdir3res), wire.Rename: statusBy(v3.ReadRename3res), wire.Link: statusBy(v3.ReadLink3res),
	wire.ReadDir: statusBy(v3.ReadReaddir3res), wire.ReadDirPlus: statusBy(v3.ReadReaddirplus3res), wire.FSStat: statusBy(v3.ReadFsstat3res),
	wire.FSInfo: statusBy(v3.ReadFsinfo3res), wire.PathConf: statusBy(v3.ReadPathconf3res), wire.Commit: statusBy(v3.ReadCommit3res),
}

type example struct {
	procedure rpc.Procedure
	args      io.WriterTo
	want      nfs.Status
}

// examples has each procedure succeed and fail, if they are run in order.
func (f *fixture) examples() []example {
	at := func(name string) v3.Diropargs3 { return v3.Diropargs3{Dir: f.root, Name: name} }
	nowhere := v3.Diropargs3{Dir: v3.NfsFh3{Data: make([]byte, len(f.root.Data))}, Name: "x"}
	attr := v3.Sattr3{
		Mode: &v3.SetMode3_TRUE{Mode: 0o700}, Uid: &v3.SetUid3_default{}, Gid: &v3.SetGid3_default{}, Size: &v3.SetSize3_default{},
		Atime: &v3.SetAtime_default{SetIt: v3.SET_TO_SERVER_TIME}, Mtime: &v3.SetMtime_SET_TO_CLIENT_TIME{Mtime: v3.Nfstime3{Seconds: 9}},
	}
	return []example{
		{wire.GetAttr, &v3.Getattr3args{Object: f.file}, nfs.OK},
		{wire.SetAttr, &v3.Setattr3args{Object: f.file, NewAttributes: attr, Guard: &v3.Sattrguard3_FALSE{}}, nfs.OK},
		{wire.SetAttr, &v3.Setattr3args{Object: f.file, NewAttributes: attr, Guard: &v3.Sattrguard3_TRUE{}}, nfs.ErrNotSync},
		{wire.Lookup, &v3.Lookup3args{What: at("absent")}, nfs.ErrNoEnt},
		{wire.Lookup, &v3.Lookup3args{What: at(string(bytes.Repeat([]byte("n"), 300)))}, nfs.ErrNameTooLong},
		{wire.Access, &v3.Access3args{Object: f.file, Access: 0x3f}, nfs.OK},
		{wire.ReadLink, &v3.Readlink3args{Symlink: f.link}, nfs.OK},
		{wire.ReadLink, &v3.Readlink3args{Symlink: f.file}, nfs.ErrInval},
		{wire.Read, &v3.Read3args{File: f.file, Count: 1<<32 - 1}, nfs.OK},
		{wire.Read, &v3.Read3args{File: f.root, Count: 9}, nfs.ErrInval},
		{wire.Write, &v3.Write3args{File: f.root}, nfs.ErrInval},
		{wire.Write, &v3.Write3args{File: f.file, Count: 3, Stable: v3.DATA_SYNC, Data: []byte("abc")}, nfs.OK},
		{wire.Write, &v3.Write3args{File: f.file, Offset: 1 << 63, Count: 1, Data: []byte("a")}, nfs.ErrFBig},
		{wire.Create, &v3.Create3args{Where: at("new"), How: &v3.Createhow3_EXCLUSIVE{}}, nfs.OK},
		{wire.Create, &v3.Create3args{Where: at("new"), How: &v3.Createhow3_UNCHECKED{ObjAttributes: attr}}, nfs.OK},
		{wire.Create, &v3.Create3args{Where: at("new"), How: &v3.Createhow3_GUARDED{ObjAttributes: attr}}, nfs.ErrExist},
		{wire.Mkdir, &v3.Mkdir3args{Where: at("sub"), Attributes: attr}, nfs.OK},
		{wire.Symlink, &v3.Symlink3args{Where: at("sym"), Symlink: v3.Symlinkdata3{SymlinkAttributes: attr, SymlinkData: "new"}}, nfs.OK},
		{wire.Mknod, &v3.Mknod3args{Where: at("socket"), What: &v3.Mknoddata3_NF3SOCK{PipeAttributes: attr}}, nfs.OK},
		{wire.Mknod, &v3.Mknod3args{Where: at("x"), What: &v3.Mknoddata3_NF3BLK{Device: v3.Devicedata3{DevAttributes: attr}}}, nfs.ErrPerm},
		{wire.Mknod, &v3.Mknod3args{Where: at("x"), What: &v3.Mknoddata3_default{Type: v3.NF3REG}}, nfs.ErrBadType},
		{wire.Link, &v3.Link3args{File: f.file, Link: at("hard")}, nfs.OK},
		{wire.Link, &v3.Link3args{File: f.file, Link: nowhere}, nfs.ErrStale},
		{wire.Rename, &v3.Rename3args{From: at("hard"), To: at("new")}, nfs.OK},
		{wire.Rename, &v3.Rename3args{From: at("new"), To: nowhere}, nfs.ErrStale},
		{wire.Remove, &v3.Remove3args{Object: at("sub")}, nfs.ErrIsDir},
		{wire.Remove, &v3.Remove3args{Object: at("new")}, nfs.OK},
		{wire.Rmdir, &v3.Rmdir3args{Object: at("sub")}, nfs.OK},
		{wire.ReadDir, &v3.Readdir3args{Dir: f.root, Count: 4096}, nfs.OK},
		{wire.ReadDir, &v3.Readdir3args{Dir: f.root, Count: 16}, nfs.ErrTooSmall},
		{wire.ReadDirPlus, &v3.Readdirplus3args{Dir: f.root, Maxcount: 1<<32 - 1}, nfs.OK},
		{wire.ReadDirPlus, &v3.Readdirplus3args{Dir: f.root, Cookie: 1 << 63, Maxcount: 4096}, nfs.ErrBadCookie},
		{wire.FSStat, &v3.Fsstat3args{Fsroot: f.root}, nfs.OK},
		{wire.FSInfo, &v3.Fsinfo3args{Fsroot: f.root}, nfs.OK},
		{wire.PathConf, &v3.Pathconf3args{Object: f.root}, nfs.OK},
		{wire.Commit, &v3.Commit3args{File: f.file}, nfs.OK},
		{wire.Commit, &v3.Commit3args{File: f.link}, nfs.ErrInval},
	}
}

func TestEveryProcedure(t *testing.T) {
	f, held := newFixture(t), buf.InUse()
	for i, c := range f.examples() {
		args := encode(c.args)
		for cut := 0; cut < len(args); cut += xdr.Unit {
			if _, accepted := f.send(c.procedure, args[:cut]); accepted {
				t.Errorf("%d: %s was accepted with %d of its %d bytes", i, c.procedure.Name, cut, len(args))
			}
		}
		if got := statusOfResults[c.procedure](f, f.results(c.procedure, c.args)); got != c.want {
			t.Errorf("%d: %s gave %d, want %d", i, c.procedure.Name, got, c.want)
		}
		clear(args[xdr.Unit : xdr.Unit+len(f.root.Data)])
		if got := statusOfResults[c.procedure](f, f.results(c.procedure, bytes.NewReader(args))); got != nfs.ErrStale {
			t.Errorf("%d: %s gave %d for a stale handle", i, c.procedure.Name, got)
		}
	}
	if leaked := buf.InUse() - held; leaked != 0 {
		t.Errorf("%d bytes of buffers leaked", leaked)
	}
}

func TestWriteWhoseCountLiesIsRejected(t *testing.T) {
	f := newFixture(t)
	if _, accepted := f.send(wire.Write, encode(&v3.Write3args{File: f.file, Count: 9, Data: []byte("abc")})); accepted {
		t.Error("it was accepted")
	}
}

func TestListingsKeepToTheirCount(t *testing.T) {
	f := newFixture(t)
	for i := range 40 {
		f.must(os.WriteFile(filepath.Join(f.path, fmt.Sprintf("%0*d", i+1, i)), nil, 0o644))
	}
	for count := uint32(400); count < 1000; count += 37 {
		args, names := &v3.Readdirplus3args{Dir: f.root, Maxcount: count}, map[string]bool{}
		for eof := false; !eof; {
			results := f.results(wire.ReadDirPlus, args)
			list := decode(f, results, v3.ReadReaddirplus3res).(*v3.Readdirplus3res_NFS3_OK).Resok.Reply
			for entry := list.Entries; entry != nil; entry = entry.Nextentry {
				names[entry.Name], args.Cookie = true, entry.Cookie
			}
			if eof = list.Eof; len(results) > int(count) {
				t.Fatalf("%d bytes for a count of %d", len(results), count)
			}
		}
		if len(names) != 45 {
			t.Errorf("%d names with a count of %d", len(names), count)
		}
	}
}

func TestMount(t *testing.T) {
	f := newFixture(t)
	for path, want := range map[string]nfs.Status{
		"/": nfs.OK, "": nfs.OK, "/dir/../../..": nfs.OK, "//dir/": nfs.OK, "/absent": nfs.ErrNoEnt, "/file": nfs.ErrNotDir, "/link": nfs.ErrNotDir,
	} {
		var args xdr.Encoder
		args.String(path)
		got := decode(f, f.results(wire.Mnt, bytes.NewReader(args.Bytes())), mount.ReadMountres3)
		if nfs.Status(got.GetFhsStatus()) != want {
			t.Errorf("%q: status %d", path, got.GetFhsStatus())
		}
		if granted, ok := got.(*mount.Mountres3_MNT3_OK); ok && bytes.Equal(granted.Mountinfo.Fhandle, f.root.Data) == (path == "//dir/") {
			t.Errorf("%q: the wrong directory", path)
		}
	}
	if got := decode(f, f.results(wire.Export, new(bytes.Buffer)), mount.ReadExports); *got != (mount.Exportnode{ExDir: "/"}) {
		t.Errorf("exports %+v", got)
	}
	if got := decode(f, f.results(wire.Dump, new(bytes.Buffer)), mount.ReadMountlist); got != nil {
		t.Errorf("mounts %+v", got)
	}
}

// FuzzArguments puts a good handle first, so that the rest of the arguments take effect.
func FuzzArguments(fuzzer *testing.F) {
	f := newFixture(fuzzer)
	handles, handleEnd := []v3.NfsFh3{f.root, f.file, f.link}, xdr.Unit+len(f.root.Data)
	for _, c := range f.examples() {
		fuzzer.Add(uint8(c.procedure.Number), uint8(0), encode(c.args)[handleEnd:])
		fuzzer.Add(uint8(c.procedure.Number), uint8(1), encode(c.args)[handleEnd:])
	}
	fuzzer.Fuzz(func(t *testing.T, number, handle uint8, args []byte) {
		f.TB, f.anyNames = t, true
		defer os.Chmod(f.path, 0o700) //nolint:errcheck // The clean-up reports what a failure leads to.
		for procedure, status := range statusOfResults {
			if procedure.Number != uint32(number) {
				continue
			}
			if results, accepted := f.send(procedure, append(encode(&handles[int(handle)%len(handles)]), args...)); accepted {
				_ = status(f, results) // Any will do, if the results decode.
			}
		}
	})
}
