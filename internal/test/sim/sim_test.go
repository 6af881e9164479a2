package sim

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"rdmafs/internal/sys/invariant"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed of TestNewSeeds, in place of a random one")
	reports   = flag.Int("reports", 1, "how many failures of each rule are reported in full")
	duration  = flag.Duration("for", 0, "how long TestNewSeeds goes on to further seeds")
)

func TestMain(m *testing.M) {
	invariant.Enabled = true
	runtime.GOMAXPROCS(1) // A seed then replays more often, and runs faster.
	os.Exit(m.Run())
}

// tally reports the first failure of each rule, and counts the rest.
type tally struct {
	*testing.T
	seeds, calls, faults int
	failures             map[string]int
}

func (t *tally) run(seed uint64) {
	result := Run(t.T, seed)
	t.seeds, t.calls, t.faults = t.seeds+1, t.calls+result.Calls, t.faults+result.Faults
	if result.Rule == "" {
		return
	}
	if t.failures[result.Rule]++; t.failures[result.Rule] > *reports {
		return
	}
	path := filepath.Join(os.TempDir(), fmt.Sprintf("rdmafs-simulation-%d.txt", seed))
	if err := os.WriteFile(path, []byte(result.Trace+"\n"), 0o600); err != nil {
		path = err.Error()
	}
	t.Errorf("after %d calls, %s\nThe whole trace: %s\nTo replay it: make simulate SEED=%d", t.calls, result.Report, path, seed)
}

func (t *tally) report() {
	t.Logf("%d seeds, %d calls, %d faults", t.seeds, t.calls, t.faults)
	for _, rule := range slices.Sorted(maps.Keys(t.failures)) {
		t.Logf("%d seeds break the rule %q", t.failures[rule], rule)
	}
}

func TestFixedSeeds(t *testing.T) {
	const seeds = 120 // About half a minute under the race detector.
	all := &tally{T: t, failures: map[string]int{}}
	defer all.report()
	for seed := range uint64(seeds) {
		all.run(1 + seed)
	}
}

// These meet rarer races than the first seeds do. A change to what a seed picks makes them ordinary seeds.
func TestSeedsOfRareRaces(t *testing.T) {
	all := &tally{T: t, failures: map[string]int{}}
	for race, seed := range map[string]uint64{
		"an open beside an unlink whose reply has no attributes":          5720201432,
		"a lookup between an exclusive creation and its mode":             860078138467,
		"a read of pages that a write has filled and not yet sent":        755976993893,
		"an open under nocto by a name that a rename gave the wrong file": 860078139068,
		"a read under noac while the server is asked to keep its file":    969384950258,
		"a creation that a restart repeats, of another client's file":     969384954217,
		"a sendfile under a lock, after a slow write that fails":          848564152156,
		"a read after a truncation, while a write's pages await a drop":   460074824994,
		"a sendfile after a write that met an open with O_TRUNC":          11358034893,
		"a creation whose reply comes after another client's rename":      711573877456,
	} {
		t.Log(race)
		all.run(seed)
	}
}

// TestNewSeeds is `make simulate`.
func TestNewSeeds(t *testing.T) {
	seed := *firstSeed
	if seed == 0 && *duration == 0 {
		t.Skip("new seeds are for `make simulate`, so that `make test` gives the same result each time")
	} else if seed == 0 {
		seed = rand.Uint64N(1 << 40)
	}
	all := &tally{T: t, failures: map[string]int{}}
	defer all.report()
	t.Logf("from seed %d", seed)
	for end := time.Now().Add(*duration); all.seeds == 0 || time.Now().Before(end); seed++ {
		all.run(seed)
	}
}
