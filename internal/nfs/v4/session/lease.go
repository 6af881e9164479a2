package session

import (
	"sync/atomic"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
)

const (
	// assumedLease is for a server that does not say. It is shorter than any usual one.
	assumedLease  = 15 * time.Second
	shortestLease = time.Second
	longestLease  = time.Hour
	// renewalsPerLease leaves time for a renewal to fail and be repeated.
	renewalsPerLease = 3
)

// lease is for how long the server keeps the client's state without hearing from it (RFC 8881 §8.3).
type lease struct {
	origin time.Time
	// renewed is when, from origin, the latest answered call was sent. renewedWall is
	// the same by the wall clock, which unlike the other goes on while the machine sleeps.
	length, renewed, renewedWall atomic.Int64
}

func (l *lease) init() {
	l.origin = time.Now()
	l.length.Store(int64(assumedLease))
	l.renewedWall.Store(l.origin.UnixNano())
}

func (l *lease) period() time.Duration { return time.Duration(l.length.Load()) / renewalsPerLease }

func (l *lease) age(now time.Time) time.Duration {
	return time.Duration(max(int64(now.Sub(l.origin))-l.renewed.Load(), now.UnixNano()-l.renewedWall.Load()))
}

// holds leaves a tenth of the lease for clocks that differ in speed.
func (l *lease) holds(now time.Time) bool { return l.age(now) < time.Duration(l.length.Load())/10*9 }

func (l *lease) renew(sent time.Time) {
	for since := int64(sent.Sub(l.origin)); ; {
		latest := l.renewed.Load()
		if since < latest {
			return
		}
		if l.renewed.CompareAndSwap(latest, since) {
			l.renewedWall.Store(sent.UnixNano())
			return
		}
	}
}

// noteSequence renews the lease, and acts on the status flags of a SEQUENCE that succeeded.
func (g *Generation) noteSequence(flags wire.Flags, sent time.Time) {
	s := g.session
	now := time.Now()
	if !s.lease.holds(now) {
		s.holder.ExpireDelegations()
	}
	if down := flags&wire.BackChannelDown != 0 || !g.channel.hasBack; down != s.backChannelDown.Load() {
		s.holder.ExpireDelegations()
		s.backChannelDown.Store(down)
		s.wakeRenewer()
	}
	if bad := flags & (wire.StateRevoked | wire.ReclaimNeeded | wire.BackChannelFault); !g.recovering && s.isNews(bad, now) {
		g.finish(remedy(bad))
	}
	s.lease.renew(sent)
}

// remedy returns the recovery that flags ask for (RFC 8881 §18.46.3).
func remedy(flags wire.Flags) (needs need) {
	if flags&wire.ReclaimNeeded != 0 {
		needs = needEpoch
	} else if flags&wire.StateRevoked != 0 {
		needs = needAudit
	}
	if flags&wire.BackChannelFault != 0 {
		needs |= needSession
	}
	return needs
}

// isNews reports whether flags call for recovery. One that recovery could not
// clear, because it is about state that we never heard of, does so once a lease.
func (s *Session) isNews(flags wire.Flags, now time.Time) bool {
	if flags == 0 && s.lastFlags.Load() == 0 {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	last := wire.Flags(s.lastFlags.Swap(uint32(flags)))
	news := flags&^last != 0 || flags != 0 && now.Sub(s.flagsActedOn) > renewalsPerLease*s.lease.period()
	if news {
		s.flagsActedOn = now
	}
	return news
}

func (s *Session) wakeRenewer() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// renewLease renews the lease when no other call has, and looks after the back channel.
func (s *Session) renewLease() {
	var backoff nfs.Backoff
	var lastRepair time.Time
	for s.life.Err() == nil {
		due := s.lease.age(time.Now()) >= s.lease.period()
		if s.backChannelDown.Load() && s.channel.Load().hasBack && time.Since(lastRepair) >= s.lease.period() {
			lastRepair, due = time.Now(), true // The renewal tells whether the repair has worked.
			s.repairBackChannel()
		}
		if !due {
			select {
			case <-time.After(s.lease.period() - s.lease.age(time.Now())):
			case <-s.wake:
			case <-s.life.Done():
			}
		} else if err := s.Do(s.life, wire.New(wire.OpSequence, nil)); err == nil {
			backoff = nfs.Backoff{}
		} else {
			s.config.Log.Debugf("renewing the lease: %v", err)
			_ = backoff.Wait(s.life)
		}
	}
}
