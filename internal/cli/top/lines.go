package top

import (
	"context"
	"fmt"
	"io"
	"time"

	"rdmafs/internal/stats"
)

const (
	mebibyte   = 1 << 20
	lineFormat = "%-8s %10v %11v %7v %10v %7v %5v %5v %8v %13v %s\n"
)

// Print writes a heading and then a line for each interval, until ctx ends or, unless count is 0, it has written count.
func Print(ctx context.Context, w io.Writer, fetch Fetch, every time.Duration, count int) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	samples := watch(ctx, fetch, every)
	var previous sample
	for written := 0; count == 0 || written < count; {
		var latest sample
		select {
		case latest = <-samples:
		case <-ctx.Done():
			return nil
		}
		var line string
		switch clock := latest.at.Format(time.TimeOnly); {
		case latest.silent() && previous.report != nil:
			line = clock + " no answer from the daemon\n"
			written++
		case latest.err != nil:
			return latest.err
		case previous.report == nil:
			disk, _ := between(latest, latest).diskColumns()
			line, previous = fmt.Sprintf(lineFormat, "time", "read_MiB/s", "write_MiB/s", "calls/s", "latency_ms", "credits",
				"attrs", "names", "prefetch", "unwritten_MiB", "connected"+disk+" busiest"), latest
		default:
			line, previous = between(previous, latest).summary(clock), latest
			written++
		}
		if _, err := io.WriteString(w, line); err != nil {
			return err
		}
	}
	return nil
}

func (i interval) summary(clock string) string {
	var calls, connected, wanted int64
	var spent time.Duration
	for _, operation := range i.operations() {
		calls, spent = calls+operation.calls, spent+operation.time
	}
	latency := nothing
	if calls > 0 {
		latency = fmt.Sprintf("%.3f", 1000*spent.Seconds()/float64(calls))
	}
	for _, connection := range i.after.Connections {
		if connection.Up() {
			connected++
		}
		if connection.State != "standby" {
			wanted++
		}
	}
	credits := fmt.Sprintf("%d/%d", i.after.Sum(func(l *stats.Link) *stats.Counter { return &l.InFlight }),
		i.after.Sum(func(l *stats.Link) *stats.Counter { return &l.Credits }))
	mebibytes := func(bytes float64) string { return fmt.Sprintf("%.1f", bytes/mebibyte) }
	read, written := i.throughput()
	attributes, names, prefetch := i.hits()
	_, disk := i.diskColumns()
	return fmt.Sprintf(lineFormat, clock, mebibytes(read), mebibytes(written), fmt.Sprintf("%.0f", i.callRate()), latency, credits,
		attributes, names, prefetch, mebibytes(float64(i.after.Cache.UnwrittenBytes.Load())), fmt.Sprintf("%d/%d", connected, wanted)+disk+i.culprits())
}
