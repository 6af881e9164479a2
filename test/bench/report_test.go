package main

import (
	"encoding/xml"
	"io"
	"math/big"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func withRates(rates ...float64) (all samples) {
	for _, rate := range rates {
		all = append(all, sample{amount: 2 * rate, elapsed: 2 * time.Second, cpu: time.Second})
	}
	return all
}

func TestSummary(t *testing.T) {
	for _, c := range []struct {
		rates []float64
		want  summary
	}{
		{[]float64{7}, summary{7, 7, 7}},
		{[]float64{900, 1, 5}, summary{1, 5, 900}},
		{[]float64{8, 100, 2, 4}, summary{2, 6, 100}},
	} {
		if got := withRates(c.rates...).summary(); got != c.want {
			t.Errorf("%v: got %+v, want %+v", c.rates, got, c.want)
		}
	}
}

func TestBusyTime(t *testing.T) {
	got, err := busyTime("cpu  1 2 4 1000 2000 8 16 4000 0 0\ncpu0 9 9 9 9 9 9 9\n")
	if err != nil || got != 310*time.Millisecond {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := busyTime("cpu 1 2"); err == nil {
		t.Error("a short line was accepted")
	}
}

func TestRotation(t *testing.T) {
	for round, want := range [][]int{{0, 1, 2}, {1, 2, 0}, {2, 0, 1}, {0, 1, 2}} {
		if got := rotation(3, round); !slices.Equal(got, want) {
			t.Errorf("round %d: got %v, want %v", round, got, want)
		}
	}
}

func TestFioClock(t *testing.T) {
	s, err := fioClock([]byte(`{"jobs": [{"read": {"total_ios": 4096, "short_ios": 0, "runtime": 500}}]}`))
	if err != nil || s.rate() != 8192 {
		t.Errorf("got %+v, %v", s, err)
	}
	for _, bad := range []string{"", `{}`, `{"jobs": [{}]}`, `{"jobs": [{"read": {"total_ios": 2, "short_ios": 1}}]}`} {
		if _, err := fioClock([]byte(bad)); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestReport(t *testing.T) {
	r := report{
		&plan{clients: []client{{name: "a"}, {name: "b&c"}}, workloads: []workload{workloads[0], workloads[5]}, scale: big.NewRat(1, 8), rounds: 2},
		[][]samples{{withRates(128, 384), withRates(64, 64)}, {withRates(1000, 3000), withRates(4000, 4000)}},
	}
	want := strings.ReplaceAll(`Median, then slowest to fastest round. Rounds: 2. Scale: 1/8.

| Workload | Size | Unit | a | b&c | a / b&c |
|---|---|---|---|---|---|
| Cold read, 'dd bs=1M' | 64 MiB | MiB/s | 256 (128 to 384) | 64.0 (64.0 to 64.0) | 4.00 |
| Cold 'ls -l' | 2,500 files | files/s | 2,000 (1,000 to 3,000) | 4,000 (4,000 to 4,000) | 0.50 |

| CPU seconds per GiB, whole machine | a | b&c |
|---|---|---|
| Cold read, 'dd bs=1M' | 2.00 | 8.00 |
`, "'", "`")
	if diff := cmp.Diff(want, r.markdown()); diff != "" {
		t.Error(diff)
	}

	var chart struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	must(t, xml.Unmarshal([]byte(r.svg()), &chart))
	var widths []string
	for _, rect := range chart.Rects {
		widths = append(widths, rect.Width)
	}
	if diff := cmp.Diff([]string{"100%", "320.0", "80.0", "240.0", "480.0"}, widths); diff != "" {
		t.Error(diff)
	}
}

func TestReportOfAPeerWithModes(t *testing.T) {
	p, err := parsePlan(strings.Fields("-server s -only random -client new=x -client old=y -peer p:cached=c -peer p:direct=d"), io.Discard)
	must(t, err)
	ours := func(rate float64) samples {
		return samples{{amount: rate, elapsed: time.Second, daemonCPU: time.Millisecond}}
	}
	cached, direct := withRates(1, 2, 90), withRates(9, 10, 11)
	cached[0].mode, direct[0].mode = "cached", "direct"
	for _, peer := range []samples{faster(faster(nil, cached), direct), faster(direct, cached)} {
		got := report{p, [][]samples{{ours(40), ours(20), peer}}}.markdown()
		for _, want := range []string{
			"| new | old | p | new / p | old / p |\n", "| 10.0 (9.00 to 11.0), direct | 4.00 | 2.00 |\n",
			"the daemon alone | Unit | new | old |\n", "| read | 25.0 | 50.0 |\n",
		} {
			if !strings.Contains(got, want) {
				t.Errorf("no %q in:\n%s", want, got)
			}
		}
	}
}

func TestDaemonClock(t *testing.T) {
	if used, err := daemon(os.Getpid()).cpu(); err != nil || used <= 0 {
		t.Errorf("this process has used %v, %v", used, err)
	}
	if found := findDaemon(t.TempDir()); found != 0 {
		t.Errorf("a local directory has the daemon %d", found)
	}
}
