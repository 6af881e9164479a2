package python

import (
	"bytes"
	"encoding/binary"
	"testing"

	"rdmafs/internal/buf"
)

func FuzzBatch(f *testing.F) {
	for _, text := range []string{
		`{"Source":"h:/","Operations":[{"Op":"write","At":8,"Length":8,"Handle":"AAAA","Extents":[{"Start":3,"Length":5},{"Start":0,"Length":3}]}]}`,
		`{"Operations":[{"Op":"write","Length":8,"Extents":[{"Length":5},{"Length":4}]}]}`,
		`{"Operations":[{"Op":"read","Start":-5,"End":9223372036854775807},{"At":9223372036854775807,"Length":1}]}`,
		`{"Operations":[{"Length":-1},null]}`,
	} {
		f.Add(append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		r := &running{runningBatch: &runningBatch{memory: &memory{buf.Wrap(make([]byte, 16))}}}
		b, err := readBatch(bytes.NewReader(message), r.memory.Len())
		if err != nil {
			return
		}
		for _, op := range b.Operations {
			room, written := r.take(op.Start), 0
			for _, e := range op.Extents {
				if written += e.Length; e.Length < 0 || written > op.Length || e.Start < 0 || e.Start+int64(e.Length) < 0 {
					t.Errorf("%+v has an extent outside its data or the file", op)
				}
			}
			if min(op.At, op.Length, room.At, room.Length) < 0 || max(op.At+op.Length, room.At+room.Length) > r.memory.Len() {
				t.Errorf("%+v reaches outside the memory, or is given %+v", op, room)
			}
		}
	})
}
