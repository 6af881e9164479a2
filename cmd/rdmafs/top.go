package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"rdmafs/internal/control"
	"rdmafs/internal/mounts"
	"rdmafs/internal/stats"
	"rdmafs/internal/top"
)

const shortestInterval = 10 * time.Millisecond

var errUnmounted = errors.New("has been unmounted")

var topCommand = command{
	name: "top", operands: "DIR", summary: "Watch a mount's throughput, calls and cache.",
	define: func(flags *pflag.FlagSet) runner {
		seconds := flags.Float64P("interval", "i", 1, "take a sample every `SECONDS`")
		count := flags.IntP("count", "c", 0, "print a line per interval, as off a terminal, and stop after `N`")
		return func(ctx context.Context, log *logrus.Logger, operands []string) error {
			if within := *seconds >= shortestInterval.Seconds() && *seconds <= time.Hour.Seconds(); !within {
				return usagef("--interval takes %v to %v seconds, not %v", shortestInterval.Seconds(), time.Hour.Seconds(), *seconds)
			}
			if flags.Changed("count") && *count < 1 {
				return usagef("--count takes 1 or more, not %d", *count)
			}
			mount, err := control.Holding(operands[0])
			if err != nil {
				return err
			}
			every := time.Duration(*seconds * float64(time.Second))
			if *count == 0 && term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb" {
				err = top.Show(ctx, follow(mount), every)
			} else {
				err = top.Print(ctx, os.Stdout, follow(mount), every, *count)
			}
			if errors.Is(err, errUnmounted) {
				log.Info(err)
				return nil
			}
			return err
		}
	},
}

// follow fetches the reports of one daemon. A later mount can have the same directory, device and socket.
func follow(mount control.Entry) top.Fetch {
	unmounted := fmt.Errorf("%s %w", mount.Dir, errUnmounted)
	var started time.Time
	return func() (*stats.Report, error) {
		report, err := control.Report(mount.Mount)
		if err != nil {
			if isGone(mount) {
				return nil, unmounted
			} else if errors.Is(err, control.ErrUnresponsive) {
				return nil, top.Silence{Cause: err}
			}
			return nil, err
		}
		if started.IsZero() {
			started = report.Started
		} else if !report.Started.Equal(started) {
			return nil, unmounted
		}
		report.Escape(printable)
		return report, nil
	}
}

// isGone tells a mount that has ended from one whose daemon has died, which leaves it and its socket behind.
func isGone(mount control.Entry) bool {
	if mount.Kind != control.Ordinary {
		_, err := os.Lstat(mount.Socket)
		return err != nil
	}
	now, _ := mounts.Find(mount.Dir)
	return now.Device != mount.Device
}
