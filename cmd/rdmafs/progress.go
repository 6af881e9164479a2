package main

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/sirupsen/logrus"
	"golang.org/x/term"
)

const progressInterval = 100 * time.Millisecond

// aboveBar keeps the log's lines from running into the bar.
type aboveBar struct{ bar *progressbar.ProgressBar }

func (a aboveBar) Write(line []byte) (int, error) {
	_ = a.bar.Clear()
	return os.Stderr.Write(line)
}

// showProgress draws two counters on a terminal until it is stopped. The totals are unknown, since nothing is listed twice.
func showProgress(log *logrus.Logger, files, bytes *atomic.Int64) (stop func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}
	}
	bar := progressbar.NewOptions64(-1, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true), progressbar.OptionShowCount(),
		progressbar.OptionUseIECUnits(true), progressbar.OptionShowTotalBytes(false), progressbar.OptionSetSpinnerChangeInterval(0))
	log.SetOutput(aboveBar{bar})
	draw := func() {
		bar.Describe(fmt.Sprintf("%d files", files.Load()))
		_ = bar.Set64(bytes.Load())
	}
	ended := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for ticks := time.Tick(progressInterval); ; draw() {
			select {
			case <-ticks:
			case <-ended:
				return
			}
		}
	})
	return func() {
		close(ended)
		drawing.Wait()
		draw()
		log.SetOutput(os.Stderr)
		fmt.Fprintln(os.Stderr)
	}
}
