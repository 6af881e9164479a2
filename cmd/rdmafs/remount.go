package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/daemon"
	"rdmafs/internal/daemon/control"
	"rdmafs/internal/options"
)

// quietRemount is how long a remount's wait for the server goes unexplained.
const quietRemount = 3 * time.Second

func asksForRemount(list string) bool { return slices.Contains(options.Split(list), "remount") }

// remountOperands takes [SOURCE] DIR. A named export's options are left out, since they would undo an earlier remount.
func remountOperands(ctx context.Context, operands []string, list string, log *logrus.Logger) (err error) {
	config := daemon.Config{Options: list, Log: log}
	if config.Dir, err = expandDir(operands[len(operands)-1]); err == nil && len(operands) > 1 {
		config.Source, _, err = expandSource(operands[0], "")
	}
	if err != nil {
		return err
	}
	return remount(ctx, config, false)
}

// remount changes a live mount, or if fake only checks that there is one. The source may be empty.
func remount(ctx context.Context, config daemon.Config, fake bool) error {
	settings, err := options.Parse(config.Options)
	if err != nil {
		return usagef("%w", err)
	}
	warnOfIgnored(config.Log, settings)
	entry, err := control.Find(config.Dir)
	if err != nil {
		return err
	}
	if source, err := options.ParseSource(config.Source); config.Source != "" && (err != nil || source.String() != entry.Source) {
		return fmt.Errorf("%s has %s mounted, and a remount cannot make that %s: unmount and mount again", entry.Dir, entry.Source, config.Source)
	}
	if fake {
		return nil
	}
	announce := sync.OnceFunc(func() { config.Log.Info("waiting for the server to take what was written") })
	started := time.Now()
	return control.Remount(ctx, entry.Mount, config.Options, func(progress *control.Progress) {
		if progress.Unwritten > 0 && time.Since(started) > quietRemount {
			announce()
		}
	})
}
