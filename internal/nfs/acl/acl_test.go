package acl

import (
	"slices"
	"testing"
)

func TestTheMaskStandsForTheGroup(t *testing.T) {
	list, err := New([]Entry{{Other, 0, 9}, {Mask, 5, 0}, {Group, 7, 4242}, {OwningGroup, 1, 0}, {Owner, 7, 0}})
	if err != nil || list.Mode() != 0o750 || list.Umask(0o77) != 0o27 || list.IsMode() || List(nil).Umask(0o77) != 0o77 {
		t.Errorf("got %v, %v", list, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(FromMode(0o640).Value())
	f.Add(append(FromMode(0o640), Entry{User, 7, 1}, Entry{Mask, 7, 0}).Value())
	f.Fuzz(func(t *testing.T, value []byte) {
		if list, err := Parse(value); err == nil && len(list) > 0 {
			again, err := Parse(list.Value())
			if err != nil || !slices.Equal(list, again) || list.IsMode() && !slices.Equal(list, FromMode(list.Mode())) {
				t.Errorf("%v came back as %v, %v", list, again, err)
			}
		}
	})
}
