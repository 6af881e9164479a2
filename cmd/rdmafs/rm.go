package main

import (
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/tree"
)

func rmCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "rm PATH...",
		Short:             "Remove files and trees, in parallel and without a mount.",
		ValidArgsFunction: manual.Files,
		Long:              pathHelp,
	}
	flags := cmd.Flags()
	remover := tree.Remover{Journal: &tree.Journal{}}
	flags.BoolVarP(&remover.Recursive, "recursive", "r", false, "remove directories and what they hold")
	flags.BoolVarP(&remover.Recursive, "Recursive", "R", false, "")
	flags.Lookup("Recursive").Hidden = true
	flags.BoolVarP(&remover.Force, "force", "f", false, "pass over what does not exist")
	report := reportingFlags(flags, remover.Journal)
	cmd.Args = func(cmd *cobra.Command, operands []string) error {
		if remover.Force {
			return nil
		}
		return cobra.MinimumNArgs(1)(cmd, operands)
	}
	cmd.RunE = onPaths(flags, log, 1, func(r *pathRun, operands []string) error {
		remover.Complain = r.complain
		defer report.start(r)()
		remover.Remove(r.ctx, r.locate(operands))
		return nil
	})
	return cmd
}
