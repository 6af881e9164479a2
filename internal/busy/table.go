package busy

import (
	"sync"
	"time"

	"rdmafs/internal/stats"
)

const (
	setBits = 6
	ways    = 8
	// halfLife is how fast past work stops protecting an entry's place.
	halfLife = 5 * time.Second
)

// table counts the load of the heaviest keys in fixed memory. It is Metwally's Space-Saving, in sets with a lock each: a
// new key takes the place of its set's lightest, and inherits that weight, so a stream of light keys cannot push a heavy one out.
type table [1 << setBits]set

type set struct {
	mu      sync.Mutex
	aged    time.Duration
	entries [ways]entry
}

type entry struct {
	// key is 0 in a free entry.
	key uint64
	// load counts from since, when the key got this entry. weight is the recent part of its Time.
	load          stats.Load
	since, weight time.Duration

	label
	// labelled is what load.Time was when label was last looked up.
	labelled time.Duration
}

// label is what a key stands for: a file's path, or the command and process of a thread.
type label struct {
	name string
	pid  int
}

func (t *table) setOf(key uint64) *set { return &t[key*0x9e3779b97f4a7c15>>(64-setBits)] }

// add reports whether the key is due for a label, as one is that has taken at least worth.
func (t *table) add(key uint64, load stats.Load, now, worth time.Duration) (due bool) {
	s := t.setOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ageLocked(now)
	e := &s.entries[0]
	for i := range s.entries {
		if other := &s.entries[i]; other.key == key {
			e = other
			break
		} else if other.weight < e.weight || other.weight == e.weight && other.load.Time < e.load.Time {
			e = other
		}
	}
	if e.key != key {
		*e = entry{key: key, since: now - load.Time, weight: e.weight}
	}
	e.load.Add(load)
	e.weight += load.Time
	return e.due(worth)
}

// due holds again each time that the load has doubled, since files are renamed and processes run other programs.
func (e *entry) due(worth time.Duration) bool { return e.load.Time > max(worth, 2*e.labelled) }

func (s *set) ageLocked(now time.Duration) {
	if halvings := (now - s.aged) / halfLife; halvings > 0 {
		s.aged += halvings * halfLife
		for i := range s.entries {
			s.entries[i].weight >>= halvings
		}
	}
}

// pick returns copies of the entries that are wanted.
func (t *table) pick(now time.Duration, wanted func(*entry) bool) (picked []entry) {
	for i := range t {
		s := &t[i]
		s.mu.Lock()
		s.ageLocked(now)
		for j := range s.entries {
			if e := &s.entries[j]; e.key != 0 && wanted(e) {
				picked = append(picked, *e)
			}
		}
		s.mu.Unlock()
	}
	return picked
}

// relabel updates a copy, and its entry if that is still there. What has gone keeps its last label.
func (t *table) relabel(copied *entry, lookUp func(key uint64) label) {
	if fresh := lookUp(copied.key); fresh.name != "" {
		copied.label = fresh
	}
	s := t.setOf(copied.key)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.entries {
		if e := &s.entries[i]; e.key == copied.key {
			e.label, e.labelled = copied.label, copied.load.Time
		}
	}
}
