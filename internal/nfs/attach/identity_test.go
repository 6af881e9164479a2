package attach

import (
	"crypto/rand"
	"testing"

	"rdmafs/internal/options"
)

func TestIdentities(t *testing.T) {
	target := &Target{Source: options.Source{Host: "host", Path: "/" + rand.Text()}}
	first, second := target.claimIdentity(), target.claimIdentity()
	defer second.release(false)
	if first.name == second.name {
		t.Error("two live mounts have one name")
	}

	if _, err := first.journal().WriteAt([]byte("lock"), 0); err != nil {
		t.Fatal(err)
	}
	first.release(true)
	heir, record := target.claimIdentity(), make([]byte, 4)
	if _, err := heir.journal().ReadAt(record, 0); heir.name != first.name || string(record) != "lock" {
		t.Errorf("the mount after a crash got %q and %q, %v", heir.name, record, err)
	}

	heir.release(false)
	next := target.claimIdentity()
	defer next.release(false)
	if next.name == first.name || next.inherited {
		t.Error("a name outlived a mount that ended in good order")
	}
}
