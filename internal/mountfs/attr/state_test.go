package attr

import (
	"testing"
	"time"

	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/nfs"
	"rdmafs/internal/options"
	"rdmafs/internal/test/rig"
)

func file(change nfs.Change, size uint64) *nfs.Attr {
	return &nfs.Attr{Type: nfs.Regular, FileID: 2, Change: change, Size: size}
}

// known returns the state of a file of 10 bytes, which has just been looked up.
func known() (*State, Circumstances) {
	c := Circumstances{Clock: &moment.Clock{Born: time.Now()}, Lifetime: options.Lifetime{Min: time.Hour, Max: time.Hour}}
	return new(New(file(1, 10), c.Clock.Stamp(), 0, c.Clock.Now(), time.Hour)), c
}

func TestAnOvertakenReplyIsIgnored(t *testing.T) {
	s, c := known()
	merge := func(attr *nfs.Attr, sent moment.Moment) (trusted bool) {
		s.Merge(Reply{Update: nfs.Update{After: attr}, Sent: sent}, c)
		return s.TrustedFor(c.Clock.Now()) > 0
	}
	early := c.Clock.Stamp()
	merge(file(5, 50), c.Clock.Stamp())
	if !merge(file(4, 40), early) || s.Attr.Size != 50 {
		t.Error("an older reply was believed")
	}
	if merge(file(5, 45), early) || s.Attr.Size != 50 {
		t.Error("a tie was not doubted")
	}
	if !merge(file(3, 30), c.Clock.Stamp()) || s.Attr.Size != 30 {
		t.Error("a later call was not believed, though the server's clock may step back")
	}
}

func TestWhatAReplyOutdates(t *testing.T) {
	for name, test := range map[string]struct {
		reply     Reply
		unsafeEnd uint64
		immutable bool
		want      Outdated
		size      uint64
	}{
		"nothing":                 {reply: Reply{Update: nfs.Update{After: file(1, 10)}}, size: 10},
		"another client's append": {reply: Reply{Update: nfs.Update{After: file(2, 20)}}, want: Outdated{Outgrew: true, Names: true, DataNow: true}, size: 20},
		"another client's cut":    {reply: Reply{Update: nfs.Update{After: file(2, 5)}}, want: Outdated{Shrank: true, Names: true, DataNow: true}, size: 5},
		"a write that is vouched for": {
			reply: Reply{Update: nfs.Update{After: file(2, 20), Before: 1, HasBefore: true}, IsOurChange: true}, unsafeEnd: 20, size: 20,
		},
		"a write that is not": {
			reply: Reply{Update: nfs.Update{After: file(2, 20)}, IsOurChange: true}, unsafeEnd: 20, want: Outdated{Names: true, DataAtNextOpen: true}, size: 20,
		},
		"a cut under immutable": {reply: Reply{Update: nfs.Update{After: file(2, 5)}}, immutable: true, want: Outdated{Immutability: true}, size: 10},
	} {
		s, c := known()
		test.reply.Sent, c.UnsafeEnd, c.Immutable = c.Clock.Stamp(), test.unsafeEnd, test.immutable
		rig.Want(t, name, s.Merge(test.reply, c), test.want)
		rig.Want(t, name+": the size", s.Attr.Size, test.size)
	}
}

func TestRightsAndACLsGoWithTheAttributes(t *testing.T) {
	s, c := known()
	s.NoteRights(nil, nfs.AccessAll, &s.Attr)
	*s.ACL(nfs.AccessACLXattr) = ACL{Value: []byte("list"), IsKnown: true}
	s.Merge(Reply{Update: nfs.Update{After: file(2, 10)}, Sent: c.Clock.Stamp()}, c)
	if _, kept := s.Rights(nil); kept || s.ACL(nfs.AccessACLXattr).IsKnown {
		t.Error("they have outlived another client's change")
	}
}

func TestANameFromAnOvertakenReplyIsInDoubt(t *testing.T) {
	s, _ := known()
	if s.NoteName(file(1, 10)); s.NamesInDoubt() {
		t.Error("a name that came with the latest attributes is in doubt")
	}
	if s.NoteName(file(0, 10)); !s.NamesInDoubt() {
		t.Error("a name from before a change is trusted")
	}
}
