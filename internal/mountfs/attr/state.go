// Package attr decides what a mount may trust of one object. Replies and a clock go in. Out come how long the
// attributes may be used, and what a change has outdated. Rights and ACLs expire with the attributes.
//
// It makes no call and has no lock: the object's mutex guards a State.
package attr

import (
	"cmp"
	"time"

	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/nfs"
	"rdmafs/internal/options"
	"rdmafs/internal/sys/invariant"
)

// State is what the server has said of an object, and when.
type State struct {
	// Attr is only to be read.
	Attr nfs.Attr
	// fetched is when the call that brought Attr was sent, and merged when its reply was taken in.
	fetched, merged moment.Moment
	// Attributes that were asked for before doubted are not trusted.
	doubted  moment.Moment
	lifetime time.Duration
	grants   []grant
	acls     *acls
	age      age

	// UnderDelegation says that Attr is no older than a delegation that the server may have granted.
	UnderDelegation bool
	// namesInDoubt says that another client may have renamed or replaced the object since its names were looked up.
	namesInDoubt bool
	changedHere  bool
}

// New returns the state of an object that a call has brought. Its attributes are not trusted if that was sent before doubted.
func New(attr *nfs.Attr, sent, doubted, now moment.Moment, lifetime time.Duration) State {
	return State{Attr: *attr, fetched: sent, merged: sent, doubted: doubted, lifetime: lifetime, age: age{since: now}}
}

// Check panics if an invariant is broken.
func (s *State) Check() {
	invariant.Require(s.fetched <= s.merged, "attributes are merged after they are asked for")
	invariant.Require(len(s.grants) <= maxGrants, "the grants are bounded")
}

// Reply is what one call said about the object.
type Reply struct {
	nfs.Update
	Sent moment.Moment
	// IsOurChange says that the call set out to change the object.
	IsOurChange bool
}

// Circumstances are what Merge needs to know beside the reply.
type Circumstances struct {
	Clock    *moment.Clock
	Lifetime options.Lifetime
	// UnsafeEnd is where the written data that is not yet committed ends, or 0.
	UnsafeEnd uint64
	Immutable bool
}

// Outdated says what a reply has shown to be out of date.
type Outdated struct {
	// Outgrew says that another client has added to the file, and Shrank that it is shorter.
	Outgrew, Shrank bool
	// Names are a directory's.
	Names bool
	// DataAtNextOpen is for a change that may be all our own. DataNow is for one that is another client's.
	DataAtNextOpen, DataNow bool
	// Immutability says that a file's data has changed though the mount was promised that it would not.
	Immutability bool
}

// IsSameState ignores what reading a file or allocating its blocks late can alter.
func IsSameState(a, b *nfs.Attr) bool {
	return a.Change == b.Change && a.Size == b.Size && a.Mtime == b.Mtime && a.Ctime == b.Ctime &&
		a.Mode == b.Mode && a.Links == b.Links && a.UID == b.UID && a.GID == b.GID
}

// Describes reports whether attr can be of this object. Some servers reuse handles.
func (s *State) Describes(attr *nfs.Attr) bool {
	return attr.Type == s.Attr.Type && attr.FileID == s.Attr.FileID
}

// Merge takes in a reply. It is the only place where other clients' changes are noticed.
func (s *State) Merge(r Reply, c Circumstances) (outdated Outdated) {
	if r.IsOurChange {
		s.changedHere, s.age.since, s.age.isKnown = true, c.Clock.Now(), true
		s.NoteData(r.Sent)
	}
	after := r.After
	if after == nil || !s.Describes(after) {
		if r.IsOurChange || after != nil {
			s.Doubt(c.Clock)
		}
		return outdated
	}
	same := IsSameState(after, &s.Attr)
	switch {
	// Replies arrive out of order, so one whose call overlapped another's has to prove that it is newer.
	case r.Sent < s.merged && !same && after.Change <= s.Attr.Change:
		if after.Change == s.Attr.Change { // Two states within one tick of the server's clock.
			s.Doubt(c.Clock)
		}
		return outdated
	// The old size stays, or a file that was cut short would seem to end without an error.
	case c.Immutable && after.Type == nfs.Regular && (after.Size != s.Attr.Size || after.Mtime != s.Attr.Mtime):
		return Outdated{Immutability: true}
	case !same:
		outdated = s.noteChange(r, c.UnsafeEnd)
		s.lifetime, s.merged = c.Lifetime.Min, c.Clock.Stamp()
		// The change came after the last look. If that was long ago, the change may be too.
		s.age.since, s.age.isKnown = s.merged, r.IsOurChange || s.merged < s.fetched.Add(longestTick)
	case r.Sent > s.fetched.Add(s.lifetime):
		s.lifetime = min(max(2*s.lifetime, c.Lifetime.Min), c.Lifetime.Max)
	}
	if same && after.Atime != s.Attr.Atime && !s.changedHere {
		s.age.noteAccess(after, c.Clock.Now())
	}
	s.Attr, s.fetched, s.merged = *after, max(s.fetched, r.Sent), max(s.merged, r.Sent)
	return outdated
}

func (s *State) noteChange(r Reply, unsafeEnd uint64) (outdated Outdated) {
	before, after, writing := &s.Attr, r.After, unsafeEnd > 0
	outdated.Outgrew = after.Size > max(before.Size, unsafeEnd) && (writing || !r.IsOurChange)
	outdated.Shrank = max(after.Size, unsafeEnd) < before.Size
	ownersChanged := after.Mode != before.Mode || after.UID != before.UID || after.GID != before.GID
	onlyOurs := r.IsOurChange && r.HasBefore && r.Before == before.Change // The server vouches that nothing else happened.
	if onlyOurs && !ownersChanged {
		return outdated
	}
	s.DropRights(onlyOurs)
	// Another client's write cannot be told from ours here, and its rename may hide behind a change of ours.
	// The kernel drops its pages by itself when it sees a new mtime, but not one that answers its own change.
	outdated.Names, outdated.DataAtNextOpen = true, writing || onlyOurs || r.IsOurChange && after.Mtime == before.Mtime
	outdated.DataNow = !outdated.DataAtNextOpen
	s.namesInDoubt = s.namesInDoubt || outdated.DataNow || !onlyOurs && after.Type == nfs.Regular
	return outdated
}

// Doubt makes the next use of the attributes ask the server.
func (s *State) Doubt(clock *moment.Clock) {
	s.doubted = clock.Stamp()
	s.merged = s.doubted
}

// WasAskedSince reports whether the attributes come from a call that was sent since a moment, and are not in doubt.
func (s *State) WasAskedSince(since moment.Moment) bool { return s.fetched >= max(since, s.doubted) }

// TrustedFor returns how much longer the attributes may be used by their age.
func (s *State) TrustedFor(now moment.Moment) time.Duration {
	if !s.WasAskedSince(0) {
		return 0
	}
	return max(0, time.Duration(s.fetched.Add(s.lifetime)-now))
}

// Shorten lowers the lifetime to a new bound, and reports whether it was longer.
func (s *State) Shorten(longest time.Duration) bool {
	was := s.lifetime
	s.lifetime = min(was, longest)
	return was > longest
}

// LastChangedHere returns when this mount may last have changed the object, or 0.
func (s *State) LastChangedHere() moment.Moment {
	if !s.changedHere {
		return 0
	}
	return s.merged
}

// NamesInDoubt reports whether the object may have lost a name since that was looked up.
func (s *State) NamesInDoubt() bool { return s.namesInDoubt }

// NoteName follows the Merge of a reply that gave the object a name and these attributes.
// If a newer reply has overtaken it, the change between the two may have been a rename.
func (s *State) NoteName(then *nfs.Attr) {
	s.namesInDoubt = s.namesInDoubt || then.Type == nfs.Regular && !IsSameState(then, &s.Attr)
}

// ConfirmNames notes that all of the object's names were right while it had these attributes.
func (s *State) ConfirmNames(then *nfs.Attr) {
	s.namesInDoubt = s.namesInDoubt && !IsSameState(then, &s.Attr)
}

// NoteWriteTo raises the size after a WRITE whose reply had no attributes, or was overtaken.
func (s *State) NoteWriteTo(end uint64, clock *moment.Clock) {
	if s.Attr.Size < end {
		s.Attr.Size = end
		s.Doubt(clock)
	}
}

// Apply makes a change to attributes that the server has not seen, but for the size.
func Apply(attr *nfs.Attr, change nfs.SetAttr) {
	attr.Mode, attr.UID, attr.GID = *cmp.Or(change.Mode, &attr.Mode), *cmp.Or(change.UID, &attr.UID), *cmp.Or(change.GID, &attr.GID)
	setTime(&attr.Atime, change.Atime)
	setTime(&attr.Mtime, change.Mtime)
}

func setTime(field *nfs.Time, to *nfs.SetTime) {
	if to != nil && to.Now {
		now := time.Now()
		*field = nfs.Time{Seconds: now.Unix(), Nanoseconds: uint32(now.Nanosecond())}
	} else if to != nil {
		*field = to.Time
	}
}
