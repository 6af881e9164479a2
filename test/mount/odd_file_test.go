package mount

import (
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/internal/xdr"
)

func TestAnOddFileIsListedBesideTheOthers(t *testing.T) {
	l := newLiar(t, "")
	for name, offset := range map[string]int{"type": typeAt, "size": sizeAt, "nanoseconds": mtimeAt + xdr.Unit} {
		l.run(t, name, func(t *testing.T, s *scene) {
			rig.WriteFile(t, s.onServer("new"), "")
			rig.Must(t, s.during(s.attribute(offset, order.AppendUint32(nil, math.MaxUint32)), func() error {
				names, err := s.list(-1)
				slices.Sort(names)
				rig.Want(t, "the listing", fmt.Sprint(names, err), "[file new] <nil>")
				_, err = os.Stat(s.path("new"))
				return err
			}))
		})
	}
}
