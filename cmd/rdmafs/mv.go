package main

import (
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/tree"
)

func mvCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "mv FROM... TO", Args: cobra.MinimumNArgs(2),
		Short:             "Move files to, from or within a server, without a mount.",
		ValidArgsFunction: manual.Files,
		Long: "What cannot be renamed is copied as by cp -a, and removed when its copy is durable.\n" +
			"A file that changes or appears meanwhile stays.\n" + pathHelp,
	}
	flags := cmd.Flags()
	c := &tree.Copier{}
	flags.BoolVarP(&c.NoClobber, "no-clobber", "n", false, "leave a source where it is if its name is taken")
	report := reportingFlags(flags, &c.Journal)
	cmd.RunE = onPaths(flags, log, 1, func(r *pathRun, operands []string) error {
		sources, to, err := r.prepareCopy(c, operands)
		if err != nil {
			return err
		}
		defer report.start(r)()
		return c.Move(r.ctx, sources, to, len(operands) > 2)
	})
	return cmd
}
