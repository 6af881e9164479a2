package main

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"rdmafs/internal/control"
)

var statsCommand = command{
	name: "stats", operands: "DIR", summary: "Show what a mount negotiated, and its counters.",
	define: func(flags *pflag.FlagSet) runner {
		asJSON := flags.Bool("json", false, "print JSON")
		asPrometheus := flags.Bool("prometheus", false, "print Prometheus's text format")
		asMountstats := flags.Bool("mountstats", false, "print the format of /proc/self/mountstats, for mountstats(8)")
		return func(_ context.Context, _ *logrus.Logger, operands []string) error {
			if *asJSON && (*asPrometheus || *asMountstats) || *asPrometheus && *asMountstats {
				return usagef("give only one of --json, --prometheus and --mountstats")
			}
			mount, err := control.Holding(operands[0])
			if err != nil {
				return err
			}
			report, err := control.Report(mount.Mount)
			if err != nil {
				return err
			}
			if *asMountstats { // It has escapes of its own.
				return report.WriteMountstats(os.Stdout, time.Now())
			}
			report.Escape(printable)
			switch {
			case *asJSON:
				return printJSON(report)
			case *asPrometheus:
				return report.WritePrometheus(os.Stdout)
			default:
				return report.WriteText(os.Stdout)
			}
		}
	},
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
