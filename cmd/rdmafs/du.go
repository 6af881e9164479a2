package main

import (
	"fmt"
	"sync"

	"github.com/spf13/pflag"

	"rdmafs/internal/cli/tree"
)

var duCommand = command{
	name: "du", operands: "PATH...", summary: "Add up the space that trees take, in parallel and without a mount.", details: writePathHelp,
	define: func(flags *pflag.FlagSet) runner {
		u := &tree.Usage{}
		flags.BoolVarP(&u.Summarize, "summarize", "s", false, "show only each operand's total")
		human := flags.BoolP("human-readable", "h", false, "show sizes such as 1.5G, and not in KiB")
		return onPaths(flags, 1, func(r *pathRun, operands []string) error {
			var mu sync.Mutex
			show := nameFilter()
			u.Several, u.Complain = len(operands) > 1, r.complain
			u.Report = func(path string, bytes uint64) {
				mu.Lock()
				defer mu.Unlock()
				fmt.Fprintf(r.out, "%s\t%s\n", tree.Size(bytes, tree.KiB, *human), show(path))
			}
			for _, at := range r.locate(operands) {
				u.Measure(r.ctx, at)
			}
			return nil
		})
	},
}
