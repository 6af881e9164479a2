package main

import (
	"os"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/tree"
	"rdmafs/internal/daemon/control"
)

func warmCommand(log *logrus.Logger) *cobra.Command {
	return &cobra.Command{
		Use: "warm PATH...", Args: cobra.MinimumNArgs(1),
		Short:             "Read files and trees on a mount ahead, into its disk cache or else into memory.",
		ValidArgsFunction: manual.Files,
		RunE: func(cmd *cobra.Command, operands []string) error {
			return runOnPaths(cmd.Context(), log, "", 1, operands, warm)
		},
	}
}

func warm(r *pathRun, operands []string) error {
	var locations []tree.Location
	for _, operand := range operands {
		path, err := expandDir(operand)
		if err == nil {
			_, err = os.Stat(path)
		}
		var at tree.Location
		if err == nil {
			_, err = control.Holding(path)
		}
		if err == nil {
			at, err = r.sites.LocateLocal(path)
		}
		if err != nil {
			r.complain("warm", operand, err)
			continue
		}
		locations = append(locations, at)
	}
	w := &tree.Warmer{Complain: r.complain}
	defer showProgress(r.log, &w.Files, &w.Bytes)()
	return w.Warm(r.ctx, locations)
}
