package job

import (
	"syscall"
	"testing"
)

func TestAStopThatFollowsAContinueAtOnceIsKept(t *testing.T) {
	var s stops
	s.begin(syscall.SIGTSTP)
	_, first := s.next()
	if s.frontLags() || !s.isCurrent(first) {
		t.Fatalf("in the first stop: %+v", s)
	}
	s.begin(syscall.SIGTTIN) // The keeper has not even seen the command go on.
	if sig, _ := s.next(); sig != 0 || !s.frontLags() {
		t.Errorf("the front is asked for %v while it is in the first stop: %+v", sig, s)
	}
	s.frontIsBack()
	sig, second := s.next()
	if sig != syscall.SIGTTIN || s.frontLags() || s.isCurrent(first) || !s.isCurrent(second) {
		t.Errorf("the front is asked for %v, and its late SIGCONT must not end that: %+v", sig, s)
	}
	s.end()
	if !s.frontLags() || s.isCurrent(second) {
		t.Errorf("after the command has gone on: %+v", s)
	}
	s.frontIsBack()
	if sig, _ := s.next(); sig != 0 || s.frontLags() {
		t.Errorf("a front that is running is to be left alone: %+v", s)
	}
}
