package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/daemon"
	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/options"
)

// helperCommand is the program under the names mount.rdmafs and mount.fuse.rdmafs, as mount(8) calls it.
func helperCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "mount SOURCE DIR", Args: mountOperands,
		Short: "Mount an export for mount(8).",
	}
	flags := cmd.Flags()
	list := optionsFlag(flags)
	sloppy := flags.BoolP("sloppy", "s", false, "ignore unknown options")
	fake := flags.BoolP("fake", "f", false, "check the arguments and this machine, and mount nothing")
	verbose := flags.BoolP("verbose", "v", false, "log at the debug level")
	flags.BoolP("no-mtab", "n", false, "ignored: /etc/mtab is never written")
	flags.StringP("types", "t", "", "ignored `TYPE`")
	namespace := flags.StringP("namespace", "N", "", "refused: run mount under nsenter to use another `NAMESPACE`")
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		config := daemon.Config{Dir: operands[len(operands)-1], Options: list(), Log: log, Standalone: true}
		if len(operands) > 1 {
			config.Source = operands[0]
		}
		if *namespace != "" {
			return usagef("-N is not supported: run `nsenter --mount=%s mount ...`", *namespace)
		}
		config.Options = keepRestrictions(config.Options, log)
		if *sloppy {
			config.Options += ",sloppy"
		}
		if asksForRemount(config.Options) {
			if !callerAsksForWritable() {
				config.Options += "," + options.ImpliedWritable
			}
			return remount(cmd.Context(), config, *fake)
		}
		if *verbose {
			config.Options = "loglevel=debug," + config.Options
		}
		if mountedUnderAnotherSpelling(config.Source, config.Dir) {
			return nil
		}
		if !*fake {
			return mount(cmd.Context(), config, false)
		}
		settings, err := parseMount(config.Source, config.Options)
		if err == nil {
			_, err = checkMount(config, settings)
		}
		return err
	}
	return cmd
}

// keepRestrictions lets nosuid and nodev win over allow_suid and allow_dev. mount(8) moves them
// to the front of the list, so the last is not the latest. Those that user and its kin imply are only defaults.
func keepRestrictions(list string, log *logrus.Logger) string {
	items := options.Split(list)
	for _, implying := range []string{"user", "users", "owner", "group"} {
		if slices.Contains(items, implying) {
			return list
		}
	}
	for _, feature := range []string{"suid", "dev"} {
		if slices.Contains(items, "no"+feature) && slices.Contains(items, "allow_"+feature) {
			log.Warnf("no%s overrules allow_%[1]s: drop one of them", feature)
			list += ",no" + feature
		}
	}
	return list
}

// asksForWritable matches -w, its long forms, and rw in a list, in arguments that each end with a zero byte.
var asksForWritable = regexp.MustCompile(`(?:\x00|,|\x00-[a-z]*o|--options=)rw[,\x00]|\x00(?:-[a-np-z]*w[a-z]*|--rw|--read-write)\x00`)

// callerAsksForWritable looks at mount(8)'s own command line, since its helper gets rw whether or not anyone wrote that.
// It decides only whether the remount of an immutable mount is refused.
func callerAsksForWritable() bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", os.Getppid()))
	return asksForWritable.Match(line)
}

// mountedUnderAnotherSpelling finishes the check by which `mount -a` skips what is mounted.
// That compares text, and the mount table has host:/path however the source was written.
func mountedUnderAnotherSpelling(source, dir string) bool {
	parsed, err := options.ParseSource(source)
	if err != nil || parsed.String() == source {
		return false
	}
	mount, err := mounts.Find(dir)
	return err == nil && mount.Source == parsed.String() && !mount.Dead()
}
