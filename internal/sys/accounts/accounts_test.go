package accounts

import (
	"slices"
	"testing"
)

// Accounts that only the C library knows are in test/interop.
func TestBothDatabasesKnowRoot(t *testing.T) {
	for _, d := range []database{system(), files{}} {
		for i, find := range []func(string) (account, bool){d.userNamed, d.groupNamed} {
			for name, want := range map[string]bool{"root": true, "root\x00x": false, "no such name": false, "": false} {
				if id, found := idOf(name, find); id != 0 || found != want {
					t.Errorf("%T, lookup %d of %q: got %d, %t", d, i, name, id, found)
				}
			}
		}
		for i, find := range []func(uint32) (account, bool){d.user, d.group} {
			if root, _ := find(0); root.name != "root" {
				t.Errorf("%T, lookup %d of 0: got %v", d, i, root)
			}
			if stranger, found := find(4000000123); found {
				t.Errorf("%T, lookup %d of a stranger: got %v", d, i, stranger)
			}
		}
		if groups := d.groupsOf(account{name: "root"}); !slices.Contains(groups, 0) {
			t.Errorf("%T: root is in %v", d, groups)
		}
	}
}
