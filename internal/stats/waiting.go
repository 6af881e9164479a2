package stats

import (
	"sync/atomic"
	"time"
)

// callBits is the part of a Waiting that counts calls. The other 44 bits hold 203 days in microseconds.
const (
	callBits = 20
	callMask = 1<<callBits - 1
)

var epoch = time.Now()

// Waiting adds up the time during which any call is unanswered, so that calls which overlap count once.
// One word holds the number of those calls and, above it, the ends of the waits less their beginnings. So no call takes a lock.
type Waiting struct{ word atomic.Uint64 }

func shiftedMicroseconds(t time.Time) uint64 { return uint64(t.Sub(epoch).Microseconds()) << callBits }

// Begin notes a call.
func (w *Waiting) Begin(now time.Time) {
	for {
		old := w.word.Load()
		next := old + 1
		if old&callMask == 0 {
			next -= shiftedMicroseconds(now)
		}
		if w.word.CompareAndSwap(old, next) {
			return
		}
	}
}

// End notes that a call is over.
func (w *Waiting) End(now time.Time) {
	for {
		old := w.word.Load()
		next := old - 1
		if next&callMask == 0 {
			next += shiftedMicroseconds(now)
		}
		if w.word.CompareAndSwap(old, next) {
			return
		}
	}
}

// Total includes a wait that is going on.
func (w *Waiting) Total(now time.Time) time.Duration {
	word := w.word.Load()
	if word&callMask != 0 {
		word += shiftedMicroseconds(now)
	}
	return time.Duration(word>>callBits) * time.Microsecond
}
