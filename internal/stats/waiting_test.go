package stats

import (
	"testing"
	"time"
)

func TestCallsThatOverlapWaitOnce(t *testing.T) {
	var w Waiting
	at := func(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }
	want := func(now, seconds int) {
		t.Helper()
		if got := w.Total(at(now)); got != time.Duration(seconds)*time.Second {
			t.Errorf("at %d s the total is %v, want %d s", now, got, seconds)
		}
	}
	want(5, 0)
	w.Begin(at(10))
	w.Begin(at(11))
	w.End(at(12))
	want(13, 3)
	w.End(at(14))
	want(20, 4)
	const year = 365 * 24 * 3600 // The clock may wrap, as long as the total does not.
	w.Begin(at(year))
	w.End(at(year + 2))
	want(year+9, 6)
}
