package main

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/daemon/control"
)

func statsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "stats DIR", Args: cobra.ExactArgs(1),
		Short:             "Show what a mount negotiated, and its counters.",
		ValidArgsFunction: manual.Operands(mountPoints),
	}
	flags := cmd.Flags()
	asJSON := flags.Bool("json", false, "print JSON")
	asPrometheus := flags.Bool("prometheus", false, "print Prometheus's text format")
	asMountstats := flags.Bool("mountstats", false, "print the format of /proc/self/mountstats, for mountstats(8)")
	var profile control.ProfileRequest
	flags.StringVar(&profile.Kind, "profile", "", "print a profile of the daemon for go tool pprof; `KIND` is one of "+strings.Join(control.ProfileKinds, ", "))
	flags.Float64Var(&profile.Seconds, "seconds", 10, "sample a cpu, mutex or block profile for `N` seconds")
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		profiling := flags.Changed("profile")
		if flags.Changed("seconds") && (!profiling || !profile.Sampled()) {
			return usagef("--seconds goes with --profile cpu, mutex or block")
		}
		if countTrue(*asJSON, *asPrometheus, *asMountstats, profiling) > 1 {
			return usagef("give only one of --json, --prometheus, --mountstats and --profile")
		}
		if profiling {
			return printProfile(cmd.Context(), operands[0], profile)
		}
		mount, err := findMount(operands[0], control.Holding)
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
	return cmd
}

func countTrue(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

func printProfile(ctx context.Context, dir string, request control.ProfileRequest) error {
	if err := request.Check(); err != nil {
		return usagef("%v", err)
	}
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return usagef("a profile is not text: send it to a file, as with >%s.pprof", request.Kind)
	}
	mount, err := findMount(dir, control.Holding)
	if err != nil {
		return err
	}
	data, err := control.Profile(ctx, mount.Mount, request)
	if err == nil {
		_, err = os.Stdout.Write(data)
	}
	return err
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
