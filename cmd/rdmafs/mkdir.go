package main

import (
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/tree"
	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
)

func mkdirCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "mkdir PATH...", Args: cobra.MinimumNArgs(1),
		Short:             "Make directories on a server, without a mount.",
		ValidArgsFunction: manual.Files,
		Long:              pathHelp,
	}
	parents := cmd.Flags().BoolP("parents", "p", false, "make the directories above too, and pass over those that exist")
	cmd.RunE = onPaths(cmd.Flags(), log, 1, func(r *pathRun, operands []string) error {
		mkdir, umask := tree.Location.MakeDir, nfs.Mode(process.Umask())
		if *parents {
			mkdir = tree.Location.MakeDirs
		}
		for _, at := range r.locate(operands) {
			if err := mkdir(at, r.ctx, umask); err != nil {
				r.complain("make the directory", at.Name, err)
			}
		}
		return nil
	})
	return cmd
}
