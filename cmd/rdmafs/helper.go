package main

import (
	"context"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"rdmafs/internal/mounts"
	"rdmafs/internal/options"
)

// helperCommand is the program under the names mount.rdmafs and mount.fuse.rdmafs, as mount(8) calls it.
var helperCommand = command{
	name: "mount", operands: "SOURCE DIR", summary: "Mount an export for mount(8).",
	details: options.WriteHelp,
	define: func(flags *pflag.FlagSet) runner {
		list := optionsFlag(flags)
		sloppy := flags.BoolP("sloppy", "s", false, "ignore unknown options")
		fake := flags.BoolP("fake", "f", false, "check the arguments and this machine, and mount nothing")
		verbose := flags.BoolP("verbose", "v", false, "log at the debug level")
		flags.BoolP("no-mtab", "n", false, "ignored: /etc/mtab is never written")
		flags.StringP("types", "t", "", "ignored `TYPE`")
		namespace := flags.StringP("namespace", "N", "", "refused: run mount under nsenter to use another `NAMESPACE`")
		return func(ctx context.Context, log *logrus.Logger, operands []string) error {
			config := mountConfig(operands, list(), log)
			if *namespace != "" {
				return usagef("-N is not supported: run `nsenter --mount=%s mount ...`", *namespace)
			}
			if *sloppy {
				config.Options += ",sloppy"
			}
			if asksForRemount(config.Options) {
				return remount(config, *fake)
			}
			if *verbose {
				config.Options = "loglevel=debug," + config.Options
			}
			if mountedUnderAnotherSpelling(config.Source, config.Dir) {
				return nil
			}
			if !*fake {
				return mount(ctx, config, false)
			}
			settings, err := parseMount(config.Source, config.Options)
			if err == nil {
				_, err = checkMount(config, settings)
			}
			return err
		}
	},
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
