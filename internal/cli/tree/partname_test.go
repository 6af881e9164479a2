package tree

import (
	"testing"

	"rdmafs/internal/test/rig"
)

const (
	plainPart    = ".rdmafs-part-00000000000000ab-12-00000000000000cd"
	recordedPart = plainPart + ".v1-0000000000000001-0000000000000002-4096"
)

func TestPartNames(t *testing.T) {
	plain := partName{machine: 0xab, pid: 12, random: 0xcd}
	recorded, later := plain, plain
	recorded.version, recorded.target, recorded.source, recorded.committed = 1, 1, 2, 4096
	later.version = 2
	for name, want := range map[string]partName{
		plainPart: plain, recordedPart: recorded, plainPart + ".v2-anything": later,
		plainPart + ".txt": {}, recordedPart + "0000000000000000": {}, plainPart + ".v1-1-2-3": {}, ".rdmafs-part-notes": {},
	} {
		got, ok := parsePartName(name)
		rig.Want(t, name, got, want)
		rig.Want(t, "whether "+name+" is a part's", ok, want != partName{})
	}
}

func FuzzPartName(f *testing.F) {
	f.Add(plainPart)
	f.Add(recordedPart)
	f.Fuzz(func(t *testing.T, name string) {
		if p, ok := parsePartName(name); ok && p.version <= recordVersion && (p.String() != name || p.committed < 0 || p.pid < 0) {
			t.Errorf("%q is read as %+v", name, p)
		}
	})
}
