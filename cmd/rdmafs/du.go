package main

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/tree"
)

func duCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "du PATH...", Args: cobra.MinimumNArgs(1),
		Short:             "Add up the space that trees take, in parallel and without a mount.",
		ValidArgsFunction: manual.Files,
		Long:              pathHelp,
	}
	flags := cmd.Flags()
	u := &tree.Usage{}
	summarize := flags.BoolP("summarize", "s", false, "show only each operand's total")
	flags.UintVarP(&u.MaxDepth, "max-depth", "d", 0, "show directories only down to `N` levels below an operand")
	flags.BoolVarP(&u.Apparent, "bytes", "b", false, "add up the sizes in bytes, and not the space that is taken")
	human := flags.BoolP("human-readable", "h", false, "show sizes such as 1.5G, and not in KiB")
	cmd.RunE = onPaths(flags, log, 1, func(r *pathRun, operands []string) error {
		if *summarize && u.MaxDepth > 0 {
			return errors.New("-s is the same as -d 0: give one of them")
		}
		if !*summarize && !flags.Changed("max-depth") {
			u.MaxDepth = math.MaxUint
		}
		unit := uint64(tree.KiB)
		if u.Apparent {
			unit = 1
		}
		var mu sync.Mutex
		show := nameFilter()
		u.Several, u.Complain = len(operands) > 1, r.complain
		u.Report = func(path string, bytes uint64) {
			mu.Lock()
			defer mu.Unlock()
			fmt.Fprintf(r.out, "%s\t%s\n", tree.Size(bytes, unit, *human), show(path))
		}
		for _, at := range r.locate(operands) {
			u.Measure(r.ctx, at)
		}
		return nil
	})
	return cmd
}
