package nfs4server

import (
	"bytes"
	"fmt"
	"io"
	"iter"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
	"github.com/buildbarn/go-xdr/pkg/runtime"
)

// put appends values in XDR. Writing to memory cannot fail.
func put(w *bytes.Buffer, values ...any) {
	for _, value := range values {
		switch value := value.(type) {
		case io.WriterTo:
			_, _ = value.WriteTo(w)
		case uint32:
			_, _ = runtime.WriteUnsignedInt(w, value)
		case uint64:
			_, _ = runtime.WriteUnsignedHyper(w, value)
		case string:
			_, _ = runtime.WriteVariableLengthOpaque(w, v4.NFS4_OPAQUE_LIMIT, []byte(value))
		default:
			panic(fmt.Sprintf("cannot encode a %T", value))
		}
	}
}

// bitmap is a set of attributes.
type bitmap []uint32

func (b bitmap) WriteTo(w io.Writer) (int64, error) { return v4.WriteBitmap4(w, b) }

func (b bitmap) with(attributes ...int) bitmap {
	for _, attribute := range attributes {
		for len(b) <= attribute/32 {
			b = append(b, 0)
		}
		b[attribute/32] |= 1 << (attribute % 32)
	}
	return b
}

// all yields the attributes in the order in which their values travel.
func (b bitmap) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for attribute := range 32 * len(b) {
			if b[attribute/32]&(1<<(attribute%32)) != 0 && !yield(attribute) {
				return
			}
		}
	}
}
