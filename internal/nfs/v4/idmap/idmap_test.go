package idmap

import (
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestDomain(t *testing.T) {
	for _, c := range []struct{ config, host, want string }{
		{"[General]\nVerbosity = 0\n Domain = example.org # ours\n", "a.b", "example.org"},
		{"[general]\n# Domain = commented\n[Mapping]\nDomain = misplaced\n", "node.cluster.example", "cluster.example"},
		{"", "node", "localdomain"},
	} {
		if got := domainOf(c.config, c.host); got != c.want {
			t.Errorf("%q on %s: got %s, want %s", c.config, c.host, got, c.want)
		}
	}
}

func TestOwnersBothWays(t *testing.T) {
	m := New()
	for _, table := range []*Table{&m.Users, &m.Groups} {
		table.domain = "example.org"
		for owner, want := range map[string]uint32{
			"0": 0, "4294967295": 4294967295, "root@EXAMPLE.org": 0, "root@other.org": Nobody, "root": Nobody, "": Nobody,
			"4294967296": Nobody, "-1": Nobody, "no such user@example.org": Nobody, "root\x00@example.org": Nobody,
		} {
			if got := table.ID([]byte(owner)); got != want {
				t.Errorf("%q: got %d, want %d", owner, got, want)
			}
		}
		for named, want := range map[bool]string{false: "0 4000000123", true: "root@example.org 4000000123"} {
			m.SendNames(named)
			if got := table.Name(0) + " " + table.Name(4000000123); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	}
}

func TestTheCacheIsBoundedAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lookups := uint32(0)
		table := &Table{domain: "d", find: func(string) (uint32, bool) { lookups++; return lookups, true }}
		first, second := table.ID([]byte("a@d")), table.ID([]byte("a@d"))
		time.Sleep(lifetime)
		if third := table.ID([]byte("a@d")); first != 1 || second != 1 || third != 2 {
			t.Errorf("got %d, %d and %d", first, second, third)
		}
		for i := range 2 * maxCached {
			table.ID(fmt.Appendf(nil, "u%d@d", i))
		}
		kept := 0
		for range table.known.Load().ids.Range {
			kept++
		}
		if kept > maxCached {
			t.Errorf("%d names are cached", kept)
		}
	})
}

func FuzzDecimal(f *testing.F) {
	f.Add("4294967296")
	f.Add("12")
	f.Fuzz(func(t *testing.T, text string) {
		want, err := strconv.ParseUint(text, 10, 32)
		if got, ok := decimal([]byte(text)); ok != (err == nil) || ok && uint64(got) != want {
			t.Errorf("%q: got %d, %t", text, got, ok)
		}
	})
}
