package main

import (
	"context"
	"os"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/daemon/control"
	"rdmafs/internal/daemon/mounts"
)

var warmCommand = command{
	name: "warm", operands: "PATH...", summary: "Read files and trees on a mount ahead, into its disk cache or else into memory.",
	define: func(*pflag.FlagSet) runner {
		return func(ctx context.Context, log *logrus.Logger, operands []string) error {
			return runOnPaths(ctx, log, "", 1, operands, warm)
		}
	},
}

func warm(r *pathRun, operands []string) error {
	byMount := map[mounts.Mount][]tree.Location{}
	for _, operand := range operands {
		_, err := os.Stat(operand)
		var entry control.Entry
		var at tree.Location
		if err == nil {
			entry, err = control.Holding(operand)
		}
		if err == nil {
			at, err = r.sites.LocateLocal(operand)
		}
		if err != nil {
			r.complain("warm", operand, err)
			continue
		}
		byMount[entry.Mount] = append(byMount[entry.Mount], at)
	}
	w := &tree.Warmer{Complain: r.complain}
	defer showProgress(r.log, &w.Files, &w.Bytes)()
	for mount, locations := range byMount {
		var capacity int64
		if report, err := control.Report(mount); err == nil { // Another user's mount does not answer, and is warmed all the same.
			capacity = report.Cache.DiskCapacityBytes.Load()
		}
		before := w.Bytes.Load()
		if err := w.Warm(r.ctx, locations, capacity > 0); err != nil {
			return err
		}
		if read := w.Bytes.Load() - before; capacity > 0 && read > capacity {
			r.log.Warnf("the disk cache holds %d of these %d bytes: mount with a larger cache_dir_size", capacity, read)
		}
	}
	return nil
}
