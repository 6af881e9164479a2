package main

import (
	"errors"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/tree"
)

func syncCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "sync FROM TO", Args: cobra.ExactArgs(2),
		Short:             "Copy what differs in size or time, as rsync -aH does, in parallel and without a mount.",
		ValidArgsFunction: manual.Files,
		Long: "FROM/ stands for what is in the directory, and FROM for the directory itself, which becomes TO/FROM.\n" +
			"--delete comes last, spares what is excluded, and removes nothing if anything has failed.\n" + pathHelp,
	}
	flags := cmd.Flags()
	c := &tree.Copier{}
	var options tree.SyncOptions
	flags.BoolVar(&options.Delete, "delete", false, "remove from the copy what the source lacks")
	flags.BoolVar(&options.Checksum, "checksum", false, "compare files by their content, and not by their time")
	selectionFlags(flags, c)
	report := reportingFlags(flags, &c.Journal)
	report.barByDefault = true
	cmd.RunE = onPaths(flags, log, 1, func(r *pathRun, operands []string) error {
		if len(operands) != 2 {
			return errors.New("the pattern matches several sources, and sync takes one: name their directory")
		}
		sources, to, err := r.prepareCopy(c, operands)
		if err != nil || len(sources) == 0 {
			return err
		}
		defer report.start(r)()
		return c.Sync(r.ctx, sources[0], to, options)
	})
	return cmd
}
