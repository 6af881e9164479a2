package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"rdmafs/internal/cli/tree"
)

// A terminal's bar is drawn every barInterval, and a batch log gets a line every lineInterval.
const (
	barInterval  = 100 * time.Millisecond
	lineInterval = 5 * time.Second
)

// reporting is -v, --dry-run and --progress, for a command that changes files.
type reporting struct {
	journal           *tree.Journal
	verbose, progress bool
	// barByDefault draws the bar on a terminal without --progress too.
	barByDefault bool
}

func reportingFlags(flags *pflag.FlagSet, journal *tree.Journal) *reporting {
	p := &reporting{journal: journal}
	flags.BoolVarP(&p.verbose, "verbose", "v", false, "name each change")
	flags.BoolVar(&journal.DryRun, "dry-run", false, "name each change, and make none")
	flags.BoolVar(&p.progress, "progress", false, "count files and bytes; off a terminal, in a line every 5 seconds and a summary")
	return p
}

// start reports on a command until it is stopped.
func (p *reporting) start(r *pathRun) (stop func()) {
	clearBar, stop := func() {}, func() {}
	if hasTerminal() && (p.progress || p.barByDefault && !p.journal.DryRun) {
		clearBar, stop = showBar(r.log, p.counts, &p.journal.Bytes)
	} else if p.progress {
		stop = p.showLines(os.Stderr)
	}
	if p.verbose || p.journal.DryRun {
		var mu sync.Mutex
		p.journal.Tell = func(verb tree.Verb, paths []string) {
			mu.Lock()
			defer mu.Unlock()
			clearBar()
			_, _ = r.out.WriteString(changeLine(verb, paths))
			_ = r.out.Flush() // A killed job's log then has all that it did. The last Flush reports a failure.
		}
	}
	return stop
}

// changeLine quotes the paths, so that no name can forge a line or steer a terminal.
func changeLine(verb tree.Verb, paths []string) string {
	for i, path := range paths {
		paths[i] = strconv.Quote(path)
	}
	return fmt.Sprintf("%s %s\n", verb, strings.Join(paths, " -> "))
}

// every calls tick at an interval, until it is stopped.
func every(interval time.Duration, tick func()) (stop func()) {
	ended := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for ticks := time.Tick(interval); ; tick() {
			select {
			case <-ticks:
			case <-ended:
				return
			}
		}
	})
	return func() {
		close(ended)
		ticking.Wait()
	}
}

// counts gives no totals, since nothing is listed twice.
func (p *reporting) counts() string {
	files, removals := p.journal.Files.Load(), p.journal.Removals.Load()
	if removals == 0 {
		return fmt.Sprintf("%d files", files)
	}
	return fmt.Sprintf("%d files, %d removed", files, removals)
}

func (p *reporting) showLines(out io.Writer) (stop func()) {
	began := time.Now()
	line := func(when string) {
		took, bytes := time.Since(began), uint64(max(p.journal.Bytes.Load(), 0))
		rate := uint64(float64(bytes) / max(took, time.Millisecond).Seconds())
		fmt.Fprintf(out, "rdmafs: %s: %s, %s in %.1f s, %s/s\n", when, p.counts(), humanize.IBytes(bytes), took.Seconds(), humanize.IBytes(rate))
	}
	stopTicking := every(lineInterval, func() { line("so far") })
	return func() {
		stopTicking()
		line("in all")
	}
}

// aboveBar keeps the log's lines from running into the bar.
type aboveBar struct{ bar *progressbar.ProgressBar }

func (a aboveBar) Write(line []byte) (int, error) {
	_ = a.bar.Clear()
	return os.Stderr.Write(line)
}

func hasTerminal() bool { return term.IsTerminal(int(os.Stderr.Fd())) }

// showProgress draws two counters on a terminal until it is stopped.
func showProgress(log *logrus.Logger, files, bytes *atomic.Int64) (stop func()) {
	if !hasTerminal() {
		return func() {}
	}
	_, stop = showBar(log, func() string { return fmt.Sprintf("%d files", files.Load()) }, bytes)
	return stop
}

func showBar(log *logrus.Logger, counts func() string, bytes *atomic.Int64) (clearBar, stop func()) {
	bar := progressbar.NewOptions64(-1, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true), progressbar.OptionShowCount(),
		progressbar.OptionUseIECUnits(true), progressbar.OptionShowTotalBytes(false), progressbar.OptionSetSpinnerChangeInterval(0))
	log.SetOutput(aboveBar{bar})
	draw := func() {
		bar.Describe(counts())
		_ = bar.Set64(bytes.Load())
	}
	stopDrawing := every(barInterval, draw)
	return func() { _ = bar.Clear() }, func() {
		stopDrawing()
		draw()
		log.SetOutput(os.Stderr)
		fmt.Fprintln(os.Stderr)
	}
}
