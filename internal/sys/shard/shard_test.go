package shard

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestItAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m Map[int, int]
		want, small := map[int]int{}, rapid.IntRange(0, 3)
		for range 50 {
			key, old, value := small.Draw(t, "key"), small.Draw(t, "old"), small.Draw(t, "value")
			if replaced := m.Replace(key, old, value); replaced != (want[key] == old) {
				t.Fatalf("Replace gave %v", replaced)
			} else if replaced && value == 0 {
				delete(want, key)
			} else if replaced {
				want[key] = value
			}
			if got := slices.Sorted(m.Values()); m.Get(key) != want[key] || !slices.Equal(got, slices.Sorted(maps.Values(want))) {
				t.Fatalf("it holds %v, want %v", got, want)
			}
		}
	})
}
