package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/daemon"
	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/daemon/scope"
	"rdmafs/internal/nfs/attach"
	"rdmafs/internal/options"
	"rdmafs/internal/sys/reexec"
)

func mountCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "mount SOURCE DIR | NAME: [DIR]", Args: mountOperands,
		Short: "Mount an export, and return when DIR is usable.",
		Long: "A named export's own DIR is made if need be, and -o is applied after its options.\n" +
			"DIR may be /dev/fd/N, a descriptor of /dev/fuse that another program has mounted.\n" +
			"`rdmafs mount DIR -o remount,OPTIONS` changes a live mount.",
		ValidArgsFunction: manual.Operands(manual.Sources, manual.Directories),
	}
	flags := cmd.Flags()
	list := optionsFlag(flags)
	foreground := flags.BoolP("foreground", "f", false, "serve the mount in this process, and log to standard error")
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		if asksForRemount(list()) {
			return remountOperands(cmd.Context(), operands, list(), log)
		}
		config, err := mountConfig(operands, list(), log)
		if err == nil && len(operands) == 1 {
			err = makeMountPoint(config.Dir)
		}
		if err != nil {
			return err
		}
		return mount(cmd.Context(), config, *foreground)
	}
	return cmd
}

// mountOperands lets a remount leave out the source, since the mount that it names has one, and a named export its directory.
func mountOperands(cmd *cobra.Command, operands []string) error {
	if lists, _ := cmd.Flags().GetStringArray("options"); slices.ContainsFunc(lists, asksForRemount) || len(operands) > 0 && isBareName(operands[0]) {
		return cobra.RangeArgs(1, 2)(cmd, operands)
	}
	return cobra.ExactArgs(2)(cmd, operands)
}

// mountConfig takes SOURCE DIR, or NAME: alone.
func mountConfig(operands []string, list string, log *logrus.Logger) (config daemon.Config, err error) {
	config = daemon.Config{Dir: operands[len(operands)-1], Log: log, Standalone: true}
	if config.Source, config.Options, err = expandSource(operands[0], list); err == nil && len(operands) == 1 {
		config.Dir, err = expandDir(operands[0])
	}
	return config, err
}

// optionsFlag defines -o, and returns a function that gives all its lists as one.
func optionsFlag(flags *pflag.FlagSet) func() string {
	lists := flags.StringArrayP("options", "o", nil, "comma-separated mount `OPTIONS`; may be repeated")
	return func() string { return strings.Join(*lists, ",") }
}

// parseMount checks a source and its options as a matter of usage.
func parseMount(source, list string) (*options.Mount, error) {
	settings, err := options.Parse(list)
	if err == nil {
		_, err = options.ParseSource(source)
	}
	if err != nil {
		return nil, usagef("%w", err)
	}
	return settings, nil
}

// Between tries, a mount pauses for firstRetry, and then twice as long each time.
const (
	firstRetry = time.Second
	lastRetry  = 30 * time.Second
)

func mount(ctx context.Context, config daemon.Config, foreground bool) error {
	settings, err := parseMount(config.Source, config.Options)
	if err != nil {
		return err
	}
	fd, handed := mounts.Descriptor(config.Dir)
	isDaemon := reexec.Current() == reexec.Daemon
	switch {
	case !foreground && !isDaemon && handed:
		if err := mounts.CheckDescriptor(fd); err != nil {
			return err
		}
		return startDaemon(ctx, os.NewFile(uintptr(fd), config.Dir))
	case !foreground && !isDaemon:
		return startDaemon(ctx)
	case !foreground && handed:
		config.Dir = mounts.DescriptorPath(reexec.Adopt().Files[0])
	}
	config.Log.SetLevel(settings.Daemon.LogLevel)
	logFile, err := openLogFile(config.Log, settings.Daemon)
	if err != nil {
		return err
	}
	if config.Dir, err = checkMount(config, settings); err != nil {
		return err
	}
	if !foreground && !handed {
		if err := scope.LeaveSession(ctx, config.Dir); err != nil {
			config.Log.Warnf("the daemon stays in this login session, so a shutdown may end it before the programs that use it; mount with systemctl instead: %v", err)
		}
	}
	dismissWatcher := func() {}
	if settings.Daemon.AutoUnmount {
		config.BeforeMount = func(beneath *mounts.Beneath) error {
			dismiss, err := startWatcher(config.Dir, beneath)
			if err == nil {
				dismissWatcher = dismiss
			}
			return err
		}
	}
	err = serveMount(ctx, config, settings, logFile, foreground)
	dismissWatcher() // Not deferred, since a panic is what it is there for.
	return err
}

// serveMount returns when the mount has ended.
func serveMount(ctx context.Context, config daemon.Config, settings *options.Mount, logFile *os.File, foreground bool) error {
	log := config.Log
	letCallerGo := sync.OnceFunc(func() {
		redirectLog(log, settings.Daemon, logFile, !foreground)
		if !foreground {
			leaveTerminal()
		}
	})

	d, err := startPatiently(ctx, config, settings, func() {
		if settings.Daemon.Background {
			letCallerGo()
		}
	})
	if err != nil {
		return err
	}
	letCallerGo()
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady) // It does nothing outside a unit.
	return d.Run(ctx)
}

// startPatiently tries until the server is reached or retry= has run out.
func startPatiently(ctx context.Context, config daemon.Config, settings *options.Mount, beforePause func()) (*daemon.Daemon, error) {
	deadline := time.Now().Add(settings.Daemon.Retry)
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		d, err := daemon.Start(ctx, config)
		if !errors.Is(err, attach.ErrUnreachable) || time.Now().After(deadline) {
			return d, err
		}
		if pause == firstRetry {
			config.Log.Warnf("%v; trying again until %s", err, deadline.Format(time.DateTime))
		}
		beforePause()
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// checkMount finds what would fail on this machine, and returns the mount point's absolute path.
func checkMount(config daemon.Config, settings *options.Mount) (string, error) {
	warnOfIgnored(config.Log, settings)
	if fd, handed := mounts.Descriptor(config.Dir); handed {
		if names := settings.ForTheMounter(); len(names) > 0 {
			config.Log.Warnf("ignoring %s: with a descriptor, that is up to the program that mounted", strings.Join(names, ", "))
		}
		return config.Dir, mounts.CheckDescriptor(fd)
	}
	if err := mounts.CheckMountPoint(config.Dir); err != nil {
		return "", err
	}
	if _, err := mounts.CheckAccess(settings.Kernel); err != nil {
		return "", err
	}
	if restrictions := uintptr(unix.MS_NOSUID | unix.MS_NODEV); settings.Kernel.Flags&restrictions != restrictions && !mounts.MayMount() {
		config.Log.Warn("suid and dev need root, so the mount is nosuid and nodev")
	}
	return mounts.Canonical(config.Dir)
}

func warnOfIgnored(log *logrus.Logger, settings *options.Mount) {
	for _, name := range settings.Ignored {
		log.Warnf("ignoring the unknown option %q", name)
	}
}
