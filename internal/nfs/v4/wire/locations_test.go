package wire

import (
	"strings"
	"testing"

	"rdmafs/internal/xdr"
)

func FuzzLocations(f *testing.F) {
	var seed xdr.Encoder
	for _, word := range []uint32{0, 1, 1} {
		seed.Uint32(word)
	}
	seed.String("host")
	seed.Uint32(1)
	seed.String("export")
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, input []byte) {
		for i, location := range decodeLocations(xdr.NewDecoder(input)) {
			if i >= maxLocations || !strings.HasPrefix(location.Path, "/") {
				t.Errorf("location %d is %q", i, location)
			}
		}
	})
}
