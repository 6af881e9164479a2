package judge

import (
	"testing"
	"time"

	"rdmafs/internal/test/sim/history"
)

func TestAWrongNameIsExcusedOnlyWhileItsDirectoryIsBusy(t *testing.T) {
	second := func(n int) time.Time { return time.Unix(int64(n), 0) }
	stat := func(dir, start, end int) *history.Call {
		return &history.Call{Kind: history.Stat, Path: history.Path{Dir: dir, Name: "y"}, Start: second(start), End: second(end)}
	}
	source, target := history.Path{Name: "x"}, history.Path{Name: "w"}
	rename := &history.Call{Kind: history.Rename, Path: source, To: target, Start: second(1), End: second(2)}
	for name, test := range map[string]struct {
		kind   history.Kind
		others []*history.Call
		until  int
	}{
		"nothing else is under way":         {history.Truncate, nil, 2},
		"a call is under way":               {history.Truncate, []*history.Call{stat(0, 0, 4)}, 4},
		"another begins while that goes on": {history.Truncate, []*history.Call{stat(0, 0, 4), stat(0, 3, 6)}, 6},
		"another begins after it":           {history.Truncate, []*history.Call{stat(0, 0, 4), stat(0, 5, 6)}, 4},
		"a third queues behind the expiry":  {history.Truncate, []*history.Call{stat(0, 0, 4), stat(0, 3, 6), stat(0, 5, 8)}, 6},
		"a call is in another directory":    {history.Truncate, []*history.Call{stat(1, 0, 4)}, 2},
		"an open has its name checked":      {history.Open, []*history.Call{stat(0, 0, 4)}, 2},
	} {
		j := &judge{Run: Run{Calls: append(test.others, rename)}}
		got := j.expiredAfter(rename, &history.Call{Kind: test.kind, Path: target})
		if want := second(test.until).Add(expiryLag); !got.Equal(want) {
			t.Errorf("%s: excused until %s, want %s", name, got.Format(TimeFormat), want.Format(TimeFormat))
		}
	}
}
