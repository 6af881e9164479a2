// Package top shows a mount's activity as it happens: on the whole of a terminal, or as a line per interval.
package top

import (
	"context"
	"errors"
	"time"

	"rdmafs/internal/stats"
)

// Silence is the error of a Fetch whose daemon may yet answer. Any other error ends the watch.
type Silence struct{ Cause error }

func (s Silence) Error() string { return s.Cause.Error() }

// Fetch returns a mount's report, with its texts safe to print.
type Fetch func() (*stats.Report, error)

// sample is what one Fetch returned, and when.
type sample struct {
	report *stats.Report
	err    error
	at     time.Time
}

func (s sample) silent() bool { return errors.As(s.err, &Silence{}) }

// watch fetches at once and then at each interval, until ctx ends. It does so
// apart from its caller, who must stay responsive while a daemon is stuck.
func watch(ctx context.Context, fetch Fetch, every time.Duration) <-chan sample {
	samples := make(chan sample)
	go func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			report, err := fetch()
			select {
			case samples <- sample{report, err, time.Now()}:
			case <-ctx.Done():
				return
			}
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return
			}
		}
	}()
	return samples
}
