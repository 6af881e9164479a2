package rquota

import (
	"testing"

	"rdmafs/internal/xdr"
)

func FuzzReply(f *testing.F) {
	var seed xdr.Encoder
	for _, word := range []uint32{statusOK, 1024, 1, 200, 100, 150, 0, 0, 3, 60, 1 << 31} {
		seed.Uint32(word)
	}
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, input []byte) {
		if q, err := decode(xdr.NewDecoder(input)); q != nil && (err != nil || len(input) < maxResults || min(q.Bytes.Grace, q.Files.Grace) < 0) {
			t.Errorf("%x gave %+v, %v", input, q, err)
		}
	})
}
