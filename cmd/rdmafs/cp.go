package main

import (
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/tree"
	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
)

func cpCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "cp FROM... TO", Args: cobra.MinimumNArgs(2),
		Short:             "Copy files to, from or within a server, in parallel and without a mount.",
		ValidArgsFunction: manual.Files,
		Long:              pathHelp,
	}
	flags := cmd.Flags()
	c := &tree.Copier{}
	flags.BoolVarP(&c.Recursive, "recursive", "r", false, "copy directories, and follow no symbolic link")
	flags.BoolVarP(&c.Recursive, "Recursive", "R", false, "")
	flags.Lookup("Recursive").Hidden = true
	flags.BoolVarP(&c.Archive, "archive", "a", false, "as -r, and keep modes, times, owners, hard links and extended attributes")
	flags.BoolVarP(&c.Update, "update", "u", false, "skip a file whose copy is at least as new")
	flags.BoolVarP(&c.NoClobber, "no-clobber", "n", false, "skip a file whose name is taken")
	flags.BoolVarP(&c.Preserve, "preserve", "p", false, "keep modes, times and owners")
	flags.BoolVarP(&c.NoTargetDirectory, "no-target-directory", "T", false, "take TO as the copy's own name, even if it is a directory")
	selectionFlags(flags, c)
	report := reportingFlags(flags, &c.Journal)
	cmd.RunE = onPaths(flags, log, 1, func(r *pathRun, operands []string) error {
		several := len(operands) > 2
		if several && c.NoTargetDirectory {
			return errors.New("-T takes one source: leave it out to copy several into a directory")
		}
		c.Recursive = c.Recursive || c.Archive
		sources, to, err := r.prepareCopy(c, operands)
		if err != nil {
			return err
		}
		isStream := !several && len(sources) == 1 && (to.IsStream() || sources[0].IsStream()) && !c.Recursive
		report.barByDefault = !isStream // The stream may be the terminal.
		defer report.start(r)()
		if !isStream {
			return c.Copy(r.ctx, sources, to, several)
		}
		if err := c.CopyStream(r.ctx, sources[0], to); err != nil {
			r.complain("copy", operands[0], err)
		}
		return nil
	})
	return cmd
}

// selectionFlags adds the flags of cp and sync that say what the source is.
func selectionFlags(flags *pflag.FlagSet, c *tree.Copier) {
	flags.BoolVarP(&c.FollowLinks, "dereference", "L", false, "copy what each symbolic link leads to")
	flags.Var(&c.Exclude, "exclude", "leave out what matches a pattern of rsync's; may be repeated")
}

// prepareCopy readies a copier, and locates FROM... and TO.
func (r *pathRun) prepareCopy(c *tree.Copier, operands []string) (sources []tree.Location, to tree.Location, err error) {
	c.Umask, c.Complain = nfs.Mode(process.Umask()), r.complain
	last := len(operands) - 1
	if to, err = r.sites.Locate(r.ctx, operands[last]); err != nil {
		return nil, to, fmt.Errorf("cannot reach %q: %w", operands[last], err)
	}
	return r.locate(operands[:last]), to, nil
}
