package busy

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"rdmafs/internal/stats"
)

func numbered() *Tracker { return New(func(node uint64) string { return fmt.Sprint(node) }) }

func took(d time.Duration) stats.Load { return stats.Load{Requests: 1, Time: d} }

func TestAHeavyFileOutlastsAStreamOfLightOnes(t *testing.T) {
	tracker := numbered()
	for node := range uint64(200_000) {
		if node%100 == 0 {
			tracker.Charge(0, 1, took(50*time.Microsecond), 0)
		}
		tracker.Charge(0, 2+node, took(10*time.Microsecond), 0)
	}
	files := tracker.Report().Files
	if len(files) != 2*reported || files[0].Name != "1" || files[0].Requests != 2000 {
		t.Errorf("got %d files, and first %+v", len(files), files[0])
	}
}

func TestWhatIsBusyNowIsReportedBesideWhatOnceWas(t *testing.T) {
	tracker := numbered()
	tracker.born = tracker.born.Add(-time.Hour)
	for node := range uint64(5000) {
		tracker.Charge(0, 2+node, took(time.Minute), time.Minute)
	}
	tracker.Charge(0, 1, took(time.Second), time.Hour)
	if files := tracker.Report().Files; !slices.ContainsFunc(files, func(b stats.Busy) bool { return b.Name == "1" }) {
		t.Errorf("got %+v", files)
	}
}

func TestThreadsAddUpToTheirProcess(t *testing.T) {
	tracker, proc, pid := numbered(), t.TempDir(), os.Getpid()+1
	tracker.Proc = func() string { return proc }
	for _, tid := range []int{pid, pid + 1} {
		dir := fmt.Sprint(proc, "/", tid)
		_ = os.Mkdir(dir, 0o755)
		_ = os.WriteFile(dir+"/status", fmt.Appendf(nil, "Name:\tworker\nTgid:\t%d\n", pid), 0o644)
		_ = os.WriteFile(dir+"/comm", fmt.Appendln(nil, "thread", tid-pid), 0o644)
		tracker.Charge(uint32(tid), 1, took(time.Second), 0)
	}
	for _, when := range []string{"running", "gone"} {
		if got := tracker.Report().Processes; len(got) != 1 || got[0].Label() != fmt.Sprintf("thread 0 (%d)", pid) || got[0].Requests != 2 {
			t.Errorf("%s: got %+v", when, got)
		}
		_ = os.RemoveAll(proc)
	}
}

func TestARequestAllocatesNothingAndLooksNoNameUp(t *testing.T) {
	tracker, key := New(nil), uint32(0)
	tracker.Proc = nil
	if n := testing.AllocsPerRun(10_000, func() {
		key++
		tracker.Charge(key, uint64(key), took(time.Second), tracker.Now())
	}); n != 0 {
		t.Errorf("it allocates %v times", n)
	}
}

func BenchmarkCharge(b *testing.B) {
	tracker := numbered()
	for b.Loop() {
		began := tracker.Now()
		now := tracker.Now()
		tracker.Charge(7, 9, took(now-began), now)
	}
}
