package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/top"
	"rdmafs/internal/daemon/control"
	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/stats"
)

const shortestInterval = 10 * time.Millisecond

var errUnmounted = errors.New("has been unmounted")

func topCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "top DIR", Args: cobra.ExactArgs(1),
		Short:             "Watch a mount's throughput, calls and cache.",
		ValidArgsFunction: manual.Operands(mountPoints),
	}
	flags := cmd.Flags()
	seconds := flags.Float64P("interval", "i", 1, "take a sample every `SECONDS`")
	count := flags.IntP("count", "c", 0, "print a line per interval, as off a terminal, and stop after `N`")
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		if within := *seconds >= shortestInterval.Seconds() && *seconds <= time.Hour.Seconds(); !within {
			return usagef("--interval takes %v to %v seconds, not %v", shortestInterval.Seconds(), time.Hour.Seconds(), *seconds)
		}
		if flags.Changed("count") && *count < 1 {
			return usagef("--count takes 1 or more, not %d", *count)
		}
		mount, err := findMount(operands[0], control.Holding)
		if err != nil {
			return err
		}
		every := time.Duration(*seconds * float64(time.Second))
		if *count == 0 && term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb" {
			err = top.Show(cmd.Context(), follow(mount), every)
		} else {
			err = top.Print(cmd.Context(), os.Stdout, follow(mount), every, *count)
		}
		if errors.Is(err, errUnmounted) {
			log.Info(err)
			return nil
		}
		return err
	}
	return cmd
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
