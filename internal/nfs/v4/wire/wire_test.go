package wire

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"testing"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/idmap"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

var owners = idmap.New()

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// pack encodes words, hyper integers, strings and the independent types. Bytes go in as they are.
func pack(items ...any) []byte {
	var e xdr.Encoder
	for _, item := range items {
		switch item := item.(type) {
		case int:
			e.Uint32(uint32(item))
		case Op:
			e.Uint32(uint32(item))
		case uint64:
			e.Uint64(item)
		case string:
			e.String(item)
		case []byte:
			e.Fixed(item)
		case io.WriterTo:
			var out bytes.Buffer
			_, _ = item.WriteTo(&out) // A buffer does not fail.
			e.Fixed(out.Bytes())
		default:
			panic(item)
		}
	}
	return e.Bytes()
}

func fattr(values []byte, numbers ...int) v4.Fattr4 {
	mask := make([]uint32, slices.Max(numbers)/32+1)
	for _, number := range numbers {
		mask[number/32] |= 1 << (number % 32)
	}
	return v4.Fattr4{Attrmask: mask, AttrVals: values}
}

func decodeOnly(c *Compound, result []byte) error {
	return c.Decode(rpc.NewReply(c.Call(2), pack(c.steps[0].op, result)), Head{Left: 1})
}

// The package above runs every other operation against a server that is built on the same independent types.
func TestArgumentsAgreeWithIndependentTypes(t *testing.T) {
	c := New(OpWrite, nil)
	c.SetAttr(StateID{1}, Set(nfs.SetAttr{
		Mode: new(nfs.Mode(0o4755)), UID: new(uint32(12)), GID: new(uint32(345)), Size: new(uint64(1 << 40)),
		Atime: &nfs.SetTime{Time: nfs.Time{Seconds: -5, Nanoseconds: 6}}, Mtime: &nfs.SetTime{Now: true},
	}, owners))
	c.Write(StateID{2}, 7, buf.Wrap([]byte("odd")), true, nil)
	c.Create("node", nfs.NewObject{Type: nfs.CharDevice, Mode: 0o600, Device: nfs.Device{Major: 8, Minor: 9}}, nil)
	c.Create("link", nfs.NewObject{Type: nfs.Symlink, Target: "there"}, nil)
	c.LockU(StateID{3}, nfs.Range{First: 4, Last: nfs.ToEnd})
	c.ReadDir(nfs.Position{Cookie: 5, Verifier: 6}, 8192, nil, nil)
	c.Sequence(SlotUse{Session: SessionID{9}, Sequence: 10, Slot: 11}, 12)
	call := c.Call(2)
	parts := rpc.Message{Head: call.Args, Payload: call.Payload, Tail: call.Tail}.Parts()

	id := func(first byte) v4.Stateid4 { return v4.Stateid4{Other: [12]byte{first}} }
	equal(t, slices.Concat(parts[:]...), pack(&v4.Compound4args{Minorversion: 2, Argarray: []v4.NfsArgop4{
		&v4.NfsArgop4_OP_SEQUENCE{Opsequence: v4.Sequence4args{SaSessionid: [16]byte{9}, SaSequenceid: 10, SaSlotid: 11, SaHighestSlotid: 12, SaCachethis: true}},
		&v4.NfsArgop4_OP_SETATTR{Opsetattr: v4.Setattr4args{Stateid: id(1), ObjAttributes: fattr(
			pack(uint64(1<<40), 0o4755, "12", "345", &v4.Settime4_SET_TO_CLIENT_TIME4{Time: v4.Nfstime4{Seconds: -5, Nseconds: 6}}, &v4.Settime4_default{}),
			v4.FATTR4_SIZE, v4.FATTR4_MODE, v4.FATTR4_OWNER, v4.FATTR4_OWNER_GROUP, v4.FATTR4_TIME_ACCESS_SET, v4.FATTR4_TIME_MODIFY_SET)}},
		&v4.NfsArgop4_OP_WRITE{Opwrite: v4.Write4args{Stateid: id(2), Offset: 7, Stable: v4.FILE_SYNC4, Data: []byte("odd")}},
		&v4.NfsArgop4_OP_CREATE{Opcreate: v4.Create4args{
			Objtype: &v4.Createtype4_NF4CHR{Devdata: v4.Specdata4{Specdata1: 8, Specdata2: 9}}, Objname: "node", Createattrs: fattr(pack(0o600), v4.FATTR4_MODE)}},
		&v4.NfsArgop4_OP_CREATE{Opcreate: v4.Create4args{
			Objtype: &v4.Createtype4_NF4LNK{Linkdata: []byte("there")}, Objname: "link", Createattrs: fattr(pack(0), v4.FATTR4_MODE)}},
		&v4.NfsArgop4_OP_LOCKU{Oplocku: v4.Locku4args{Locktype: v4.WRITE_LT, LockStateid: id(3), Offset: 4, Length: math.MaxUint64}},
		&v4.NfsArgop4_OP_READDIR{Opreaddir: v4.Readdir4args{Cookie: 5, Cookieverf: [8]byte{7: 6}, Dircount: 8192, Maxcount: 8192,
			AttrRequest: fattr(nil, v4.FATTR4_RDATTR_ERROR, v4.FATTR4_FILEID, v4.FATTR4_MOUNTED_ON_FILEID).Attrmask}},
	}}))
}

func TestOperationsHaveTheirStandardNames(t *testing.T) {
	for op, name := range opNames[:OpGetXattr] {
		if name != "" {
			equal(t, "OP_"+name, v4.NfsOpnum4_name[v4.NfsOpnum4(op)])
		}
	}
}

func TestXattrArguments(t *testing.T) {
	c := alone(OpSetXattr)
	c.GetXattr("a", nil)
	c.SetXattr("b", []byte("value"), nfs.XattrReplace, nil)
	c.ListXattrs(3, 4, nil)
	c.RemoveXattr("c", nil)
	equal(t, c.Call(2).Args, pack("", 2, 4, 72, "a", 73, 2, "b", "value", 74, uint64(3), 4, 75, "c"))
}

func objectAttrs(kind int, size uint64, nanoseconds uint32) *v4.Fattr4 {
	return new(fattr(pack(kind, uint64(2), size, &v4.Fsid4{Major: 4, Minor: 5}, uint64(6), 0o100644, 7, "8", "stranger@elsewhere.invalid",
		&v4.Specdata4{Specdata1: 9, Specdata2: 10}, uint64(11), &v4.Nfstime4{Seconds: -12, Nseconds: nanoseconds}, &v4.Nfstime4{Seconds: 14}, &v4.Nfstime4{Seconds: 15}),
		v4.FATTR4_TYPE, v4.FATTR4_CHANGE, v4.FATTR4_SIZE, v4.FATTR4_FSID, v4.FATTR4_FILEID, v4.FATTR4_MODE, v4.FATTR4_NUMLINKS, v4.FATTR4_OWNER,
		v4.FATTR4_OWNER_GROUP, v4.FATTR4_RAWDEV, v4.FATTR4_SPACE_USED, v4.FATTR4_TIME_ACCESS, v4.FATTR4_TIME_METADATA, v4.FATTR4_TIME_MODIFY))
}

var filesystemAttrs = new(fattr(
	pack(4, 1, 2, 3, 4, 90, uint64(1), uint64(2), uint64(3), 4, uint64(5), uint64(6), uint64(7), uint64(8), uint64(9), 1, 10),
	v4.FATTR4_SUPPORTED_ATTRS, v4.FATTR4_LEASE_TIME, v4.FATTR4_FILES_FREE, v4.FATTR4_FILES_TOTAL, v4.FATTR4_MAXFILESIZE, v4.FATTR4_MAXNAME,
	v4.FATTR4_MAXREAD, v4.FATTR4_MAXWRITE, v4.FATTR4_SPACE_AVAIL, v4.FATTR4_SPACE_FREE, v4.FATTR4_SPACE_TOTAL, v4.FATTR4_SUPPATTR_EXCLCREAT))

func TestAttributes(t *testing.T) {
	var attrs Attrs
	c := alone(OpGetAttr)
	c.GetAttr(ObjectAttrs, owners, &attrs)
	equal(t, decodeOnly(c, pack(0, objectAttrs(3, 3, 13))), nil)
	equal(t, attrs.Object(), &nfs.Attr{
		Type: nfs.BlockDevice, Change: 2, Size: 3, FSID: nfs.FSID{Major: 4, Minor: 5}, FileID: 6, Mode: 0o644, Links: 7, UID: 8, GID: idmap.Nobody,
		Device: nfs.Device{Major: 9, Minor: 10}, Used: 11, Atime: nfs.Time{Seconds: -12, Nanoseconds: 13}, Ctime: nfs.Time{Seconds: 14}, Mtime: nfs.Time{Seconds: 15},
	})

	c = alone(OpGetAttr)
	c.GetAttr(Bitmap(filesystemAttrs.Attrmask), nil, &attrs)
	equal(t, decodeOnly(c, pack(0, filesystemAttrs)), nil)
	equal(t, attrs, Attrs{
		Have: Bitmap(filesystemAttrs.Attrmask), Attr: attrs.Attr, Supported: Bitmap{1, 2, 3}, Lease: 90e9, MaxFileSize: 3, MaxName: 4, MaxRead: 5, MaxWrite: 6,
		Space: nfs.Space{FreeFiles: 1, TotalFiles: 2, AvailableBytes: 7, FreeBytes: 8, TotalBytes: 9}, ExclusiveCreate: Bitmap{10},
	})
}

func TestBeforeIsVouchedForOnlyIfNothingCameBetween(t *testing.T) {
	for info, want := range map[ChangeInfo]bool{{true, 1, 2}: true, {false, 1, 2}: false, {true, 0, 1}: false} {
		changed := Changed{Info: info, Attrs: Attrs{Have: ObjectAttrs, Attr: nfs.Attr{Change: 2}}}
		equal(t, changed.Update().HasBefore, want)
	}
}

func listing(last bool, cookie uint64, name string, attrs *v4.Fattr4) []byte {
	return pack(0, &v4.Readdir4resok{Reply: v4.Dirlist4{Eof: last, Entries: &v4.Entry4{Cookie: cookie, Name: name, Attrs: *attrs}}})
}

func TestAnEntryWithoutDetailsStillHasANumber(t *testing.T) {
	for want, attrs := range map[uint64]v4.Fattr4{
		8: fattr(pack(int(v4.NFS4ERR_MOVED), uint64(8)), v4.FATTR4_RDATTR_ERROR, v4.FATTR4_MOUNTED_ON_FILEID),
		5: fattr(pack(int(v4.NFS4ERR_WRONGSEC)), v4.FATTR4_RDATTR_ERROR),
		6: *objectAttrs(1, 0, 0),
	} {
		var page nfs.Page
		c := alone(OpReadDir)
		c.ReadDir(nfs.Position{}, 4096, owners, &page)
		equal(t, decodeOnly(c, listing(true, 5, "name", &attrs)), nil)
		equal(t, page.Entries, []nfs.DirEntry{{Name: "name", Cookie: 5, Entry: nfs.Entry{Attr: nfs.Attr{FileID: want}}}})
	}
}

func TestADeniedRangeIsClamped(t *testing.T) {
	for denied, want := range map[[2]uint64]nfs.Range{
		{5, 1}: {First: 5, Last: 5}, {5, math.MaxUint64}: {First: 5, Last: nfs.ToEnd}, {5, 0}: {First: 5, Last: nfs.ToEnd},
		{math.MaxUint64, 9}: {First: nfs.ToEnd, Last: nfs.ToEnd},
	} {
		var conflict nfs.Lock
		c := alone(OpLockT)
		c.LockT(nfs.Lock{}, Owner{}, &conflict)
		err := decodeOnly(c, pack(&v4.Lockt4res_NFS4ERR_DENIED{Denied: v4.Lock4denied{Offset: denied[0], Length: denied[1], Locktype: v4.READW_LT}}))
		equal(t, []any{conflict, err}, []any{nfs.Lock{Range: want}, nfs.ErrDenied})
	}
}

// decoders has a compound for every result that has a body, with a good one and some that break a rule.
var decoders = func() []decoder {
	one := func(add func(*Compound)) func() *Compound {
		return func() *Compound {
			c := alone(0)
			add(c)
			return c
		}
	}
	info, id, data := &v4.ChangeInfo4{}, &v4.Stateid4{Other: [12]byte{1}}, buf.Wrap(make([]byte, 4))
	channel, attrs := &v4.ChannelAttrs4{CaMaxrequests: 1}, objectAttrs(1, 0, 0)
	return []decoder{
		{one(func(c *Compound) { c.GetAttr(ObjectAttrs, owners, new(Attrs)) }), pack(0, attrs), [][]byte{
			pack(0, objectAttrs(9, 0, 0)), pack(0, objectAttrs(1, 1<<63, 0)), pack(0, filesystemAttrs), pack(0, &v4.Fattr4{}),
		}},
		{one(func(c *Compound) { c.GetAttr(Bitmap(filesystemAttrs.Attrmask), nil, new(Attrs)) }), pack(0, filesystemAttrs), nil},
		{one(func(c *Compound) { c.GetAttr(Bitmap{}.With(AttrACL), nil, new(Attrs)) }), pack(0, new(fattr(pack(0), v4.FATTR4_ACL))), nil},
		{one(func(c *Compound) { c.ReadDir(nfs.Position{Cookie: 3}, 4096, owners, new(nfs.Page)) }), listing(false, 4, "a", attrs), [][]byte{
			listing(true, 4, "a/b", attrs), listing(true, 4, "", attrs), listing(false, 3, "a", attrs), listing(false, 4, ".", attrs), pack(0, &v4.Readdir4resok{}),
		}},
		{one(func(c *Compound) { c.Read(StateID{}, 0, data, new(nfs.ReadResult)) }), pack(0, 0, "four"), [][]byte{pack(0, 1, "fiver"), pack(0, 0, "")}},
		{one(func(c *Compound) { c.Write(StateID{}, 0, data, false, new(nfs.WriteResult)) }), pack(0, 4, 2, uint64(0)), [][]byte{
			pack(0, 5, 0, uint64(0)), pack(0, 0, 0, uint64(0)), pack(0, 4, 3, uint64(0)),
		}},
		{one(func(c *Compound) { c.Copy(Place{}, Place{}, 4, new(nfs.WriteResult)) }), pack(0, &v4.Copy4resok{}), [][]byte{
			pack(0, &v4.Copy4resok{CrResponse: v4.WriteResponse4{WrCount: 5}}), pack(0, &v4.Copy4resok{CrResponse: v4.WriteResponse4{WrCallbackId: []v4.Stateid4{{}}}}),
		}},
		{one(func(c *Compound) { c.Seek(StateID{}, 5, true, new(Sought)) }), pack(0, 0, uint64(5)), [][]byte{pack(0, 0, uint64(4)), pack(0, 0, uint64(1<<63))}},
		{one(func(c *Compound) { c.Open(OpenArgs{}, new(OpenResult)) }), pack(0, id, info, 0, 0, 1, &v4.OpenReadDelegation4{Stateid: *id}), [][]byte{
			pack(0, &v4.Stateid4{}, info, 0, 0, 0), pack(0, id, info, 0, 0, 9),
		}},
		{one(func(c *Compound) { c.GetFH(new(nfs.Handle)) }), pack(0, "handle"), [][]byte{pack(0, ""), pack(0, string(make([]byte, 129)))}},
		{one(func(c *Compound) { c.ReadLink(new(string)) }), pack(0, "target"), [][]byte{pack(0, "a\x00b")}},
		{one(func(c *Compound) { c.ListXattrs(0, 100, new(Keys)) }), pack(0, uint64(1), 1, "key", 1), [][]byte{pack(0, uint64(1), 0, 0), pack(0, uint64(1), 1, "", 1)}},
		{one(func(c *Compound) { c.GetXattr("key", new([]byte)) }), pack(0, "value"), nil},
		{one(func(c *Compound) { c.TestStateID(StateID{}, new(nfs.Status)) }), pack(0, 1, 0), [][]byte{pack(0, 2, 0, 0)}},
		{one(func(c *Compound) { c.SecInfo("name", new([]rpc.Flavor)) }), pack(0, 2, 1, 6, "oid", 0, 1), nil},
		{one(func(c *Compound) { c.Rename("a", "b", new(ChangeInfo), new(ChangeInfo)) }), pack(0, info, info), nil},
		{one(func(c *Compound) { c.Create("a", nfs.NewObject{}, new(ChangeInfo)) }), pack(0, info, 1, 0), nil},
		{one(func(c *Compound) { c.Lock(LockArgs{}, new(StateID)) }), pack(0, id), nil},
		{one(func(c *Compound) { c.LockT(nfs.Lock{}, Owner{}, new(nfs.Lock)) }), pack(0), nil},
		{one(func(c *Compound) { c.Access(new(nfs.Access)) }), pack(0, 1, 1), nil},
		{one(func(c *Compound) { c.Commit(new(nfs.Verifier)) }), pack(0, uint64(1)), nil},
		{one(func(c *Compound) { c.LayoutGet(FilesLayout, LayoutID{}, 0, false, new(Layout)) }), pack(0, 1, id, 1, uint64(0), uint64(9), 1, 1, "body"), [][]byte{
			pack(0, 1, id, 1, uint64(0), uint64(0), 1, 1, "no length"), pack(0, 1, id, 1, uint64(1<<63), uint64(9), 1, 1, "too far"),
			pack(0, 1, id, 1, uint64(0), uint64(9), 3, 1, "no iomode"), pack(0, 1, id, 1, uint64(0), uint64(9), 1, 4, "another type"),
			pack(0, 1, &v4.Stateid4{}, 0), pack(0, 1, id, MaxSegments+1),
		}},
		{one(func(c *Compound) { c.GetDeviceInfo(FlexFilesLayout, DeviceID{}, new([]byte)) }), pack(0, 4, "body", 1, 6), [][]byte{pack(0, 1, "another type", 0)}},
		{one(func(c *Compound) { c.LayoutCommit(FilesLayout, LayoutID{}, nfs.Range{}) }), pack(0, 1, uint64(9)), nil},
		{one(func(c *Compound) { c.LayoutReturn(FilesLayout, OneFile, LayoutID{}, nil) }), pack(0, 1, id), nil},
		{func() *Compound { return ExchangeID("", 0, 0, new(Exchanged)) }, pack(0, uint64(1), 1, 0, 0, uint64(0), "owner", "scope"), nil},
		{func() *Compound { return BindConnToSession(SessionID{}, new(bool)) }, pack(0, make([]byte, 16), 3), nil},
		{func() *Compound { return CreateSession(0, 0, Channel{}, Channel{}, true, new(Created)) }, pack(0, make([]byte, 16), 0, 0, channel, channel), [][]byte{
			pack(0, &v4.CreateSession4resok{}),
		}},
	}
}()

type decoder struct {
	build func() *Compound
	good  []byte
	bad   [][]byte
}

func TestBadResultsAreMalformed(t *testing.T) {
	for _, d := range decoders {
		op := d.build().steps[0].op
		if err := decodeOnly(d.build(), d.good); err != nil {
			t.Errorf("%v: %v", op, err)
		}
		bad := slices.Clone(d.bad)
		for n := 0; n < len(d.good); n += xdr.Unit {
			bad = append(bad, d.good[:n])
		}
		for _, result := range bad {
			if err := decodeOnly(d.build(), result); !errors.Is(err, xdr.ErrMalformed) {
				t.Errorf("%v with %x: got %v", op, result, err)
			}
		}
	}
}

func FuzzResults(f *testing.F) {
	for i, d := range decoders {
		f.Add(uint8(i), d.good)
	}
	f.Fuzz(func(t *testing.T, which uint8, result []byte) {
		err := decodeOnly(decoders[int(which)%len(decoders)].build(), result)
		if _, refused := errors.AsType[nfs.Status](err); err != nil && !refused && !errors.Is(err, xdr.ErrMalformed) {
			t.Errorf("got %v", err)
		}
	})
}

func readReply(result v4.Read4res) []byte {
	return pack(&v4.Compound4res{Status: result.GetStatus(), Tag: "odd", Resarray: []v4.NfsResop4{
		&v4.NfsResop4_OP_SEQUENCE{Opsequence: &v4.Sequence4res_NFS4_OK{}}, &v4.NfsResop4_OP_PUTFH{}, &v4.NfsResop4_OP_READ{Opread: result},
	}})
}

func TestLocateFindsTheDataOfARead(t *testing.T) {
	reply := readReply(&v4.Read4res_NFS4_OK{Resok4: v4.Read4resok{Data: []byte("data")}})
	offset, found := locateData(reply)
	equal(t, []any{reply[offset:], found}, []any{pack("data"), true})
	_, found = locateData(readReply(&v4.Read4res_default{Status: v4.NFS4ERR_IO}))
	equal(t, found, false)
}

// FuzzReply checks that a transport would place just the bytes that the decoder takes for data.
func FuzzReply(f *testing.F) {
	f.Add(readReply(&v4.Read4res_NFS4_OK{Resok4: v4.Read4resok{Data: []byte("data")}}))
	f.Fuzz(func(t *testing.T, results []byte) {
		var result nfs.ReadResult
		into := make([]byte, 16)
		c := On(OpRead, nil, "handle")
		c.Read(StateID{}, 0, buf.Wrap(into), &result)
		reply := rpc.NewReply(c.Call(1), results)
		head := DecodeHead(&reply.Decoder)
		offset, found := locateData(results)
		if head.DecodeSequence(&reply.Decoder).Status == nfs.OK && c.Decode(reply, head) == nil {
			equal(t, []any{found, xdr.NewDecoder(results[offset:]).Opaque(len(into))}, []any{true, into[:result.Count]})
		}
	})
}
