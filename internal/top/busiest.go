package top

import (
	"cmp"
	"fmt"
	"slices"

	"rdmafs/internal/stats"
)

// busiest returns the processes and files that did something in the interval, with just that load, the busiest first.
func (i interval) busiest() (processes, files []stats.Busy) {
	return i.grown(i.before.Busiest.Processes, i.after.Busiest.Processes), i.grown(i.before.Busiest.Files, i.after.Busiest.Files)
}

func (i interval) grown(before, after []stats.Busy) (active []stats.Busy) {
	for _, b := range after {
		at := slices.IndexFunc(before, func(old stats.Busy) bool { return old.PID == b.PID && old.Since.Equal(b.Since) })
		if at >= 0 {
			old := before[at]
			b.Add(stats.Load{Requests: -old.Requests, BytesRead: -old.BytesRead, BytesWritten: -old.BytesWritten, Time: -old.Time})
		}
		// The counts of one that the earlier report left out may be from any time.
		if b.Requests > 0 && (at >= 0 || b.Since.After(i.start)) {
			active = append(active, b)
		}
	}
	slices.SortStableFunc(active, func(a, b stats.Busy) int { return cmp.Compare(b.Time, a.Time) })
	return active
}

// culprits names the busiest process and file, each after a space.
func (i interval) culprits() (text string) {
	processes, files := i.busiest()
	for _, rows := range [][]stats.Busy{processes, files} {
		if len(rows) > 0 {
			text += " " + rows[0].Label()
		}
	}
	return text
}

// busy is a table of at most so many rows, or nothing if there are none. BUSY can pass 100%, as requests overlap.
func (v *view) busy(what string, all []stats.Busy, most, width int) []line {
	if len(all) == 0 || most < 1 {
		return nil
	}
	const figuresWidth = 42
	nameWidth := min(max(width-figuresWidth, 12), 60)
	rows := [][]string{{what, "BUSY", "REQUESTS/S", "READ/S", "WRITE/S"}}
	for _, b := range all[:min(len(all), most)] {
		name := []rune(b.Label())
		if extra := len(name) - nameWidth; extra > 0 {
			name = append([]rune("…"), name[extra+1:]...)
		}
		rows = append(rows, []string{
			string(name), fmt.Sprintf("%.0f%%", 100*v.interval.perSecond(int64(b.Time))/1e9),
			fmt.Sprintf("%.0f", v.interval.perSecond(b.Requests)), size(v.interval.perSecond(b.BytesRead)), size(v.interval.perSecond(b.BytesWritten)),
		})
	}
	return table(rows, []int{-nameWidth, 6, 10, 8, 8}, width)
}
