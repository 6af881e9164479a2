package userns

import "testing"

func TestMap(t *testing.T) {
	m := parse("   0  1500  1\n 1 100000 65536\n")
	for inside, outside := range map[uint32]uint32{0: 1500, 1: 100000, 65536: 165535} {
		if got, mapped := m.Outside(inside); got != outside || !mapped || m.Inside(outside, 42) != inside {
			t.Errorf("%d is %d outside, and %d is %d inside", inside, got, outside, m.Inside(outside, 42))
		}
	}
	if _, mapped := m.Outside(65537); mapped || m.Inside(0, 42) != 42 {
		t.Error("an id beyond the map was mapped")
	}
}
