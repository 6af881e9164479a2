package top

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"rdmafs/internal/stats"
)

// interval is what happened between two reports.
type interval struct {
	before, after *stats.Report
	start         time.Time
	length        time.Duration
}

func between(before, after sample) interval {
	return interval{before.report, after.report, before.at, after.at.Sub(before.at)}
}

func (i interval) perSecond(count int64) float64 {
	if i.length <= 0 {
		return 0
	}
	return float64(count) / i.length.Seconds()
}

func growth(before, after *stats.Counter) int64 { return after.Load() - before.Load() }

// activity is one operation's share of an interval.
type activity struct {
	name                  string
	calls, sent, received int64
	time, queued          time.Duration
	// everCalls and everErrors count from the start of the mount.
	everCalls, everErrors int64
}

func (i interval) operation(name string) activity {
	before := cmp.Or(i.before.RPC.Operations.All()[name], &stats.Operation{})
	after := cmp.Or(i.after.RPC.Operations.All()[name], &stats.Operation{})
	return activity{
		name: name, calls: growth(&before.Count, &after.Count),
		sent: growth(&before.BytesSent, &after.BytesSent), received: growth(&before.BytesReceived, &after.BytesReceived),
		time:      time.Duration(growth(&before.TotalTime, &after.TotalTime)) * time.Microsecond,
		queued:    time.Duration(growth(&before.QueueTime, &after.QueueTime)) * time.Microsecond,
		everCalls: after.Count.Load(), everErrors: after.Errors.Load(),
	}
}

// operations returns the busiest first.
func (i interval) operations() []activity {
	var all []activity
	for name := range i.after.RPC.Operations.All() {
		all = append(all, i.operation(name))
	}
	slices.SortFunc(all, func(a, b activity) int {
		return cmp.Or(cmp.Compare(b.calls, a.calls), cmp.Compare(b.everCalls, a.everCalls), cmp.Compare(a.name, b.name))
	})
	return all
}

// throughput is in bytes a second, from and to the server.
func (i interval) throughput() (read, written float64) {
	return i.perSecond(i.operation("READ").received), i.perSecond(i.operation("WRITE").sent)
}

func (i interval) callRate() float64 {
	return i.perSecond(growth(&i.before.RPC.Calls, &i.after.RPC.Calls))
}

// hits returns the percentage of each kind of request that the cache answered.
func (i interval) hits() (attributes, names, prefetch string) {
	b, a := i.before.Cache, i.after.Cache
	return percentage(growth(&b.AttributeHits, &a.AttributeHits), growth(&b.AttributeMisses, &a.AttributeMisses)),
		percentage(growth(&b.NameHits, &a.NameHits), growth(&b.NameMisses, &a.NameMisses)),
		percentage(growth(&b.PrefetchHits, &a.PrefetchHits), growth(&b.PrefetchMisses, &a.PrefetchMisses))
}

func (i interval) diskHits() string {
	b, a := i.before.Cache, i.after.Cache
	return percentage(growth(&b.DiskHitBytes, &a.DiskHitBytes), growth(&b.DiskMissBytes, &a.DiskMissBytes))
}

// diskColumns are empty without a disk cache, so that such a mount's lines stay as scripts know them.
func (i interval) diskColumns() (heading, values string) {
	const format = " %4s %8s %11s"
	c := i.after.Cache
	if c.DiskCapacityBytes.Load() == 0 {
		return "", ""
	}
	return fmt.Sprintf(format, "disk", "disk_MiB", "evicted_MiB"), fmt.Sprintf(format, i.diskHits(), fmt.Sprint(c.DiskBytes.Load()>>20), fmt.Sprint(c.DiskEvictedBytes.Load()>>20))
}

// nothing stands for the mean of no events.
const nothing = "-"

func percentage(hits, misses int64) string {
	if hits+misses == 0 {
		return nothing
	}
	return fmt.Sprintf("%d%%", 100*hits/(hits+misses))
}
