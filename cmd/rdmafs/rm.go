package main

import (
	"github.com/spf13/pflag"

	"rdmafs/internal/cli/tree"
)

var rmCommand = command{
	name: "rm", operands: "PATH...", optionalWith: "force",
	summary: "Remove files and trees, in parallel and without a mount.", details: writePathHelp,
	define: func(flags *pflag.FlagSet) runner {
		var remover tree.Remover
		flags.BoolVarP(&remover.Recursive, "recursive", "r", false, "remove directories and what they hold")
		flags.BoolVarP(&remover.Recursive, "Recursive", "R", false, "")
		flags.Lookup("Recursive").Hidden = true
		flags.BoolVarP(&remover.Force, "force", "f", false, "pass over what does not exist")
		return onPaths(flags, 1, func(r *pathRun, operands []string) error {
			remover.Complain = r.complain
			remover.Remove(r.ctx, r.locate(operands))
			return nil
		})
	},
}
