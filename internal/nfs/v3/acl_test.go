package nfs3

import (
	"context"
	"errors"
	"slices"
	"testing"

	v3 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/acl"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

// cannotSetACLs says that nothing has an ACL, and fails to decode SETACL. Its script takes the other calls.
type cannotSetACLs struct{ *script }

func (s cannotSetACLs) Call(ctx context.Context, call *rpc.Call) (*rpc.Reply, error) {
	const maskAndEmptyLists = 5 * xdr.Unit
	switch call.Procedure {
	case getACL:
		return rpc.NewReply(call, slices.Concat(make([]byte, xdr.Unit), encode(wirePostOp), make([]byte, maskAndEmptyLists))), nil
	case setACL:
		return nil, &rpc.RejectedError{Status: rpc.GarbageArguments}
	default:
		return s.script.Call(ctx, call)
	}
}

func TestAServerThatCannotSetACLsStillTakesAMode(t *testing.T) {
	c := clientOf(cannotSetACLs{play(t, step{
		"SETATTR", &v3.Setattr3args{Object: fh("file"), NewAttributes: sattr(0o604), Guard: &v3.Sattrguard3_FALSE{}},
		&v3.Setattr3res_NFS3_OK{Resok: v3.Setattr3resok{ObjWcc: wireWCC}},
	})})
	c.limits.Xattrs, c.limits.POSIXACLs = true, true
	_, err := c.SetXattr(t.Context(), nil, "file", nfs.AccessACLXattr, acl.FromMode(0o604).Value(), nfs.XattrEither)
	must(t, err)
	_, err = c.RemoveXattr(t.Context(), nil, "file", nfs.DefaultACLXattr)
	must(t, err)

	named, err := acl.New(append(acl.FromMode(0o604), acl.Entry{Tag: acl.User, ID: 7, Rights: 4}, acl.Entry{Tag: acl.Mask, Rights: 4}))
	must(t, err)
	if _, err = c.SetXattr(t.Context(), nil, "file", nfs.AccessACLXattr, named.Value(), nfs.XattrEither); !errors.Is(err, nfs.ErrNotSupported) {
		t.Errorf("setting a real ACL gave %v", err)
	}
}

func FuzzACL(f *testing.F) {
	var seed xdr.Encoder
	encodeACL(&seed, acl.FromMode(0o640), defaultTag)
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, input []byte) {
		d := xdr.NewDecoder(input)
		if list := decodeACL(d); d.Err() == nil {
			var e xdr.Encoder
			encodeACL(&e, list, 0)
			if again := decodeACL(xdr.NewDecoder(e.Bytes())); !slices.Equal(list, again) {
				t.Errorf("%v came back as %v", list, again)
			}
		}
	})
}
