package nfs3

import (
	"slices"
	"testing"

	"rdmafs/internal/nfs/acl"
	"rdmafs/internal/xdr"
)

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
