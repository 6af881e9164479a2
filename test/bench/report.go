package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

type report struct {
	*plan
	results [][]samples // by workload, then client
}

// figure shows at least three significant digits of a number from 1 up.
func figure(v float64) string {
	switch {
	case v >= 99.95:
		return humanize.Comma(int64(math.Round(v)))
	case v >= 9.995:
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.2f", v)
}

func (r report) size(w workload) string {
	return fmt.Sprintf("%s %s", humanize.Comma(int64(r.amount(w))), w.unit)
}

func (r report) method() string {
	return fmt.Sprintf("Median, then slowest to fastest round. Rounds: %d. Scale: %s.", r.rounds, r.scale.RatString())
}

func (r report) markdown() string {
	return r.method() + "\n" + table(r.speeds()) + table(r.machineCosts()) + table(r.daemonCosts())
}

func (r report) header(first ...string) []string {
	for _, c := range r.clients {
		first = append(first, c.name)
	}
	return first
}

func (r report) speeds() [][]string {
	header := r.header("Workload", "Size", "Unit")
	for _, pair := range r.comparisons() {
		header = append(header, r.clients[pair[0]].name+" / "+r.clients[pair[1]].name)
	}
	rows := [][]string{header}
	for i, w := range r.workloads {
		row := []string{w.title, r.size(w), string(w.unit) + "/s"}
		for _, all := range r.results[i] {
			s := all.summary()
			row = append(row, fmt.Sprintf("%s (%s to %s)%s", figure(s.median), figure(s.slowest), figure(s.fastest), modeNote(all)))
		}
		for _, pair := range r.comparisons() {
			row = append(row, figure(r.results[i][pair[0]].summary().median/r.results[i][pair[1]].summary().median))
		}
		rows = append(rows, row)
	}
	return rows
}

// modeNote names the mode that counted, if the client has several.
func modeNote(all samples) string { return strings.TrimSuffix(", "+all[0].mode, ", ") }

func (r report) machineCosts() [][]string {
	rows := [][]string{r.header("CPU seconds per GiB, whole machine")}
	for i, w := range r.workloads {
		if w.unit != mebibytes {
			continue
		}
		row := []string{w.title}
		for _, all := range r.results[i] {
			row = append(row, figure(all.cpuPerGiB()))
		}
		rows = append(rows, row)
	}
	return rows
}

// daemonCosts has a column for each client that is rdmafs.
func (r report) daemonCosts() [][]string {
	rows := [][]string{{"CPU microseconds per unit, the daemon alone", "Unit"}}
	for _, w := range r.workloads {
		rows = append(rows, []string{w.title, strings.TrimSuffix(string(w.unit), "s")})
	}
	labels := len(rows[0])
	for j, c := range r.clients {
		if r.results[0][j].daemonMicroseconds() == 0 {
			continue
		}
		rows[0] = append(rows[0], c.name)
		for i := range r.workloads {
			rows[i+1] = append(rows[i+1], figure(r.results[i][j].daemonMicroseconds()))
		}
	}
	if len(rows[0]) == labels {
		return nil
	}
	return rows
}

// table takes its header from the first row. Without further rows it is empty.
func table(rows [][]string) string {
	if len(rows) < 2 {
		return ""
	}
	var b strings.Builder
	for i, row := range rows {
		fmt.Fprintf(&b, "\n| %s |", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(&b, "\n|%s", strings.Repeat("---|", len(row)))
		}
	}
	return b.String() + "\n"
}
