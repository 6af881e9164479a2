package main

import (
	"context"
	"fmt"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"rdmafs/internal/cli/doctor"
	"rdmafs/internal/options"
)

var doctorCommand = command{
	name: "doctor", operands: "[SOURCE]", summary: "Check each step of a mount, and say how to fix what fails.",
	define: func(flags *pflag.FlagSet) runner {
		list := optionsFlag(flags)
		return func(ctx context.Context, _ *logrus.Logger, operands []string) error {
			source := ""
			settings, err := options.Parse(list())
			if len(operands) > 0 {
				source = operands[0]
				settings, err = parseMount(source, list())
			} else if err != nil {
				err = usagef("%w", err)
			}
			if err != nil {
				return err
			}
			healthy := doctor.Examine(ctx, source, settings, func(f doctor.Finding) {
				fmt.Printf("%-4s  %-16s %s\n", f.Verdict, f.Step, printable(f.Text))
			})
			if !healthy {
				return &exitError{status: exitFailure}
			}
			return nil
		}
	},
}
