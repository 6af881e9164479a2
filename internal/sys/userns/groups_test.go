package userns

import (
	"slices"
	"testing"
)

func TestRealGroups(t *testing.T) {
	const (
		initial   = "0 0 4294967295"
		unshared  = "0 1500 1"
		container = unshared + "\n1 100000 65536"
		x         = 65534
	)
	type ids = []uint32
	for _, c := range []struct {
		name, gidMap         string
		inside, listed, want ids
		otherUser            bool
	}{
		{name: "no namespace", gidMap: initial, inside: ids{7, x}, listed: ids{1500, 8}, want: ids{7, x}},
		{name: "a login's groups", gidMap: unshared, inside: ids{x, 0, x}, listed: ids{1500, 4242, 27}, want: ids{1500, 4242, 27}},
		{name: "without the primary one", gidMap: unshared, inside: ids{x}, listed: ids{1500, 4242}, want: ids{4242}},
		{name: "listed twice", gidMap: unshared, inside: ids{x}, listed: ids{4242, 4242}, want: ids{4242}},
		{name: "one more than listed", gidMap: unshared, inside: ids{x, x}, listed: ids{4242}, want: ids{4242}},
		{name: "all dropped", gidMap: unshared, listed: ids{1500, 4242}},
		{name: "one dropped", gidMap: unshared, inside: ids{0, x}, listed: ids{4242, 4243}, want: ids{1500}},
		{name: "a lower one in its place", gidMap: unshared, inside: ids{x, 0}, listed: ids{4242}, want: ids{1500}},
		{name: "the overflow id is mapped", gidMap: container, inside: ids{0, x, 5}, listed: ids{4242}, want: ids{1500, 100004, 4242}},
		{name: "another user", gidMap: container, inside: ids{x, 5}, listed: ids{4242}, want: ids{100004}, otherUser: true},
	} {
		view := groupView{ids: parse(c.gidMap), overflow: x, listed: func() []uint32 { return c.listed }}
		if got := view.outside(c.inside, 1500, !c.otherUser); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
