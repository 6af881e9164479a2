package main

import (
	"bufio"
	"cmp"
	"context"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/options"
	"rdmafs/internal/options/named"
)

const pathHelp = "Each path is a local one, host:/path, nfs://host[:port]/path, or NAME:relative/path on a named export.\n-o takes the options of `rdmafs mount --help`."

// pathRun is one run of a command that takes local paths and host:/path alike.
type pathRun struct {
	ctx   context.Context
	log   *logrus.Logger
	sites *tree.Sites
	out   *bufio.Writer
	// failed says that something has been complained of.
	failed atomic.Bool
	patterns
}

// onPaths gives such a command its -o and --glob, and coreutils' status for any failure.
func onPaths(flags *pflag.FlagSet, log *logrus.Logger, status int, work func(r *pathRun, operands []string) error) func(*cobra.Command, []string) error {
	list := optionsFlag(flags)
	glob := flags.Bool("glob", false, "expand *, ? and [...] in paths on a server; quote them from the shell")
	return func(cmd *cobra.Command, operands []string) error {
		return runOnPaths(cmd.Context(), log, list(), status, operands, func(r *pathRun, operands []string) error {
			r.glob = *glob
			r.lenient, _ = flags.GetBool("force") // Most commands have none.
			expanded, err := r.expand(cmd, operands)
			if err != nil {
				return err
			}
			return r.withHint(work(r, expanded), operands[:max(len(operands)-1, 0)]...)
		})
	}
}

func runOnPaths(ctx context.Context, log *logrus.Logger, list string, status int, operands []string, work func(*pathRun, []string) error) error {
	settings, err := options.Parse("loglevel=warn," + list)
	if err != nil && slices.ContainsFunc(operands, named.IsPath) { // The export's own options may complete the list.
		settings, err = options.ParsePart("loglevel=warn," + list)
	}
	if err != nil {
		return usagef("%w", err)
	}
	log.SetLevel(logLevelFor(operands, list, settings.Daemon.LogLevel))
	warnOfIgnored(log, settings)
	sites, err := tree.NewSites(list, log)
	if err != nil {
		return &exitError{status, err}
	}
	defer sites.Close()
	r := &pathRun{ctx: ctx, log: log, sites: sites, out: bufio.NewWriter(os.Stdout)}
	// The work may be waiting for a pipe or a local disk, which no context ends. A second signal then does.
	defer context.AfterFunc(ctx, func() { signal.Reset(syscall.SIGINT, syscall.SIGTERM) })()
	err = cmp.Or(work(r, operands), r.out.Flush())
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil || r.failed.Load() {
		return &exitError{status, err}
	}
	return nil
}

// logLevelFor returns the most talkative of the levels that the operands' named exports have, after the list is applied.
func logLevelFor(operands []string, list string, otherwise logrus.Level) logrus.Level {
	levels := map[string]logrus.Level{}
	for _, operand := range operands {
		name, _, isNamed := named.Split(operand)
		if _, seen := levels[name]; seen || !isNamed {
			continue
		}
		levels[name] = otherwise
		if export, err := named.Find(name); err == nil { // What is wrong with it is reported when it is used.
			if settings, err := options.Parse(options.Join("loglevel=warn", options.Join(export.Options, list))); err == nil {
				levels[name] = settings.Daemon.LogLevel
			}
		}
	}
	if len(levels) == 0 {
		return otherwise
	}
	return slices.Max(slices.Collect(maps.Values(levels)))
}

func (r *pathRun) complain(action, name string, err error) {
	r.failed.Store(true)
	if r.ctx.Err() == nil {
		r.log.Errorf("cannot %s %q: %s", action, name, strings.ReplaceAll(r.withHint(err, name).Error(), "\n", "; "))
	}
}

// locate leaves out the operands that lead nowhere.
func (r *pathRun) locate(operands []string) (found []tree.Location) {
	for _, operand := range operands {
		if slices.Contains(r.unmatched, operand) {
			if !r.lenient {
				r.complain("find", operand, errNoMatch)
			}
		} else if at, err := r.sites.Locate(r.ctx, operand); err != nil {
			r.complain("reach", operand, err)
		} else {
			found = append(found, at)
		}
	}
	return found
}

// nameFilter escapes names for a terminal. Anything else gets their bytes, as from coreutils.
func nameFilter() func(string) string {
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return printable
	}
	return func(name string) string { return name }
}
