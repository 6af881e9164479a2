package top

import (
	"strings"
	"testing"
	"time"

	"rdmafs/internal/stats"
)

func TestTheBusiestAreThoseOfTheInterval(t *testing.T) {
	v, early := &view{}, time.Unix(0, 0)
	for n := range int64(2) {
		r := reportAfter(n)
		r.Busiest.Processes = []stats.Busy{
			{Name: "idle", PID: 1, Since: early, Load: stats.Load{Requests: 1000, Time: time.Hour}},
			{Name: "train", PID: 2, Since: early, Load: stats.Load{Requests: 9 + 20*n, BytesRead: n * mebibyte, Time: time.Duration(n) * time.Second / 2}},
		}
		if n == 1 {
			r.Busiest.Files = []stats.Busy{
				{Name: "unreported", Since: early, Load: stats.Load{Requests: 1000, Time: time.Hour}},
				{Name: strings.Repeat("deep/", 30) + "shard", Since: time.Unix(10, 5), Load: stats.Load{Requests: 7}},
			}
		}
		v.add(sample{report: r, at: time.Unix(10+n, 0)})
	}
	var words []string
	for _, l := range v.layout(80, 24) {
		words = append(words, strings.Fields(l.String())...)
	}
	text := strings.Join(words, " ")
	for part, want := range map[string]bool{"train (2) 50% 20 1.0 MiB 0 B": true, "deep/shard 0% 7 0 B 0 B": true, "idle": false, "unreported": false} {
		if strings.Contains(text, part) != want {
			t.Errorf("whether %q is in %q should be %v", part, text, want)
		}
	}
}
