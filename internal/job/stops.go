package job

import (
	"syscall"
	"time"
)

// wakeEvery is how often a front that is on its way into or out of a needless stop is looked at.
const wakeEvery = 5 * time.Millisecond

// stops keeps the front stopped for as long as the command is, so that the shell sees the job's state.
//
// A SIGCONT cancels a stop that is on its way, so a late one would lose a Ctrl-Z. The stops are therefore numbered. The front is
// asked for one at a time and says when that is over, it is woken only if it still sleeps in an old one,
// and its own SIGCONT is passed on only if it ended the stop that the command is in.
type stops struct {
	// count numbers the stops so far. current is the one that the job is in, and asked the one that the front is in. 0 is none.
	count, current, asked int
	// unasked is the signal of the current stop, until the front is asked for that.
	unasked syscall.Signal
}

func (s *stops) begin(sig syscall.Signal) {
	s.count++
	s.current, s.unasked = s.count, sig
}

func (s *stops) end() { s.current, s.unasked = 0, 0 }

// next returns the stop to ask the front for now, if there is one.
func (s *stops) next() (sig syscall.Signal, number int) {
	if s.asked != 0 || s.unasked == 0 {
		return 0, 0
	}
	sig, s.unasked, s.asked = s.unasked, 0, s.current
	return sig, s.asked
}

// frontIsBack notes that the front has come out of the stop that it was asked for, or has skipped it.
func (s *stops) frontIsBack() { s.asked = 0 }

// frontLags reports whether the front may be in a stop that is over.
func (s *stops) frontLags() bool { return s.asked != 0 && s.asked != s.current }

// isCurrent reports whether a SIGCONT that the front got after a stop is meant for the one that the job is in.
func (s *stops) isCurrent(number int) bool { return number != 0 && number == s.current }
