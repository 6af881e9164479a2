package main

import (
	"cmp"
	"context"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"rdmafs/internal/daemon"
	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/job"
	"rdmafs/internal/options"
	"rdmafs/internal/sys/memory"
)

func runCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "run {SOURCE DIR | NAME:}... [flags] -- COMMAND [ARG...]", Args: runOperands,
		Short: "Run a command with exports mounted, and return when its data is on the server.",
		Long: "NAME: is mounted on its own DIR, which is made if need be. For another directory, write `NAME:. DIR`.\n" +
			"-o is applied to each mount, after its own options.\n" +
			"Only the command and what it starts see the mount, so write `srun rdmafs run ...`.\n" +
			"The exit status is the command's, or 32 if the mount failed or data was lost.\n" +
			"An empty DIR is left read-only, so that a task that does not see the mount cannot write there.\n" +
			"`rdmafs mount --help` lists the options.",
		ValidArgsFunction: completeRun,
		// This replaces the root's, so that the command inherits its caller's limits. The daemon raises its own.
		PersistentPreRun: func(*cobra.Command, []string) {},
	}
	flags := cmd.Flags()
	list := optionsFlag(flags)
	shared := flags.Bool("shared", false, "use one ordinary mount with the other runs of this cgroup that ask for the same")
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		planned, err := planMounts(operands[:cmd.ArgsLenAtDash()], list())
		if err != nil {
			return err
		}
		return endAs(job.Run(job.Config{Mounts: planned, Shared: *shared}, operands[cmd.ArgsLenAtDash():], log))
	}
	return cmd
}

func runOperands(cmd *cobra.Command, operands []string) error {
	dash := cmd.ArgsLenAtDash()
	if dash < 1 || dash == len(operands) {
		return errOperands
	}
	if _, complete := splitMounts(operands[:dash]); !complete {
		return errOperands
	}
	return nil
}

// splitMounts returns the operands of each mount: SOURCE DIR, or NAME: alone. It is not complete if the last lacks its DIR.
func splitMounts(operands []string) (each [][]string, complete bool) {
	for len(operands) > 0 {
		count := 2
		if isBareName(operands[0]) {
			count = 1
		}
		if len(operands) < count {
			return each, false
		}
		each, operands = append(each, operands[:count]), operands[count:]
	}
	return each, true
}

// planMounts finds what would fail before anything is started. Then it makes the directories of the named exports.
func planMounts(operands []string, list string) ([]job.Mount, error) {
	each, _ := splitMounts(operands)
	planned, settings := make([]job.Mount, len(each)), make([]*options.Mount, len(each))
	for i := range each {
		config, err := mountConfig(each[i], list, nil)
		if err == nil {
			settings[i], err = parseMount(config.Source, config.Options)
		}
		if err != nil {
			return nil, err
		}
		if _, handed := mounts.Descriptor(config.Dir); handed || settings[i].Daemon.Remount {
			return nil, usagef("run makes a new mount on a directory: for /dev/fd/N and remount, use `rdmafs mount`")
		}
		if !isBareName(each[i][0]) {
			if err := checkDirectory(config.Dir); err != nil {
				return nil, err
			}
		}
		planned[i] = job.Mount{Source: config.Source, Dir: mounts.Resolve(config.Dir), Options: config.Options, Quiet: settings[i].Daemon.LogLevel < logrus.InfoLevel}
	}
	if err := checkSideBySide(planned, settings); err != nil {
		return nil, err
	}
	for _, mount := range planned {
		if err := cmp.Or(makeMountPoint(mount.Dir), checkDirectory(mount.Dir)); err != nil {
			return nil, err
		}
	}
	return planned, nil
}

// checkDirectory takes any directory for now: a mount that is there gets covered by a private one, or may be the one to share.
func checkDirectory(path string) error {
	dir, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return cmp.Or(mounts.CheckMountPoint(path), err)
	}
	return unix.Close(dir)
}

// checkSideBySide refuses a mount that needs another, since they are made and ended at the same time.
func checkSideBySide(planned []job.Mount, settings []*options.Mount) error {
	for i, mount := range planned {
		for j, other := range planned {
			for _, path := range []string{mount.Dir, settings[i].Cache.Dir, settings[i].Daemon.LogFile} {
				if i != j && path != "" && mounts.Within(mounts.Resolve(path), other.Dir) {
					return usagef("%s needs %s, which the mount of %s on %s would cover: give each mount a directory apart", mount.Source, path, other.Source, other.Dir)
				}
			}
		}
	}
	return nil
}

// endAs ends this process as the job has ended, unless there is an error to report first.
func endAs(ending job.Ending, err error) error {
	if err == nil {
		ending.Exit()
	} else if ending.Status != 0 {
		return &exitError{ending.Status, err}
	}
	return err
}

// serveJob is the daemon of a run. Each mount logs to the job's standard error, unless it has a logfile.
func serveJob() error {
	memory.RaiseLockedLimit()
	return job.Serve(func(ctx context.Context, config daemon.Config) (*daemon.Daemon, error) {
		settings, err := parseMount(config.Source, config.Options)
		if err != nil {
			return nil, err
		}
		log := newLogger()
		config.Log = log
		log.SetLevel(settings.Daemon.LogLevel)
		logFile, err := openLogFile(log, settings.Daemon)
		if err != nil {
			return nil, err
		}
		if _, err := checkMount(config, settings); err != nil {
			return nil, err
		}
		defer redirectLog(log, settings.Daemon, logFile, false)
		return startPatiently(ctx, config, settings, func() {})
	})
}
