package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"rdmafs/internal/cli/doctor"
	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/speed"
	"rdmafs/internal/options"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor [SOURCE]", Args: cobra.MaximumNArgs(1),
		Short:             "Check each step of a mount, and say how to fix what fails.",
		ValidArgsFunction: manual.Operands(manual.Sources),
	}
	list := optionsFlag(cmd.Flags())
	measure := cmd.Flags().Bool("speed", false, "check and measure transfers instead, in under a minute, in a scratch directory of the export")
	asJSON := cmd.Flags().Bool("json", false, "with --speed, print JSON that names no host, user or file")
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		if *measure && len(operands) == 0 || *asJSON && !*measure {
			return usagef("usage: rdmafs doctor --speed [--json] [-o OPTIONS] SOURCE")
		}
		source, merged, settings, err := doctorTarget(operands, list())
		if err != nil {
			return err
		}
		if *measure {
			return measureSpeed(cmd.Context(), source, merged, *asJSON)
		}
		healthy := doctor.Examine(cmd.Context(), source, settings, func(f doctor.Finding) {
			fmt.Printf("%-4s  %-16s %s\n", f.Verdict, f.Step, printable(f.Text))
		})
		if !healthy {
			return &exitError{status: exitFailure}
		}
		return nil
	}
	return cmd
}

// doctorTarget returns no source if only this machine is to be examined.
func doctorTarget(operands []string, list string) (source, merged string, settings *options.Mount, err error) {
	if len(operands) == 0 {
		if settings, err = options.Parse(list); err != nil {
			err = usagef("%w", err)
		}
		return "", list, settings, err
	}
	if source, merged, err = expandSource(operands[0], list); err == nil {
		settings, err = parseMount(source, merged)
	}
	return source, merged, settings, err
}

// measureSpeed prints nothing until the scratch directory is gone, since a closed pipe would end the process.
func measureSpeed(ctx context.Context, source, list string, asJSON bool) (err error) {
	signals := []os.Signal{syscall.SIGQUIT}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, signals...)
	defer stop()
	if term.IsTerminal(int(os.Stderr.Fd())) {
		fmt.Fprintln(os.Stderr, "Measuring, for up to a minute.")
	}
	report := speed.Run(ctx, speed.Config{Source: source, Options: list, Build: thisBuild().String(), Limits: speed.Usual})
	if asJSON {
		if report.Leftover != "" { // The JSON names no file.
			fmt.Fprintf(os.Stderr, "rdmafs: remove the directory %s from %s\n", report.Leftover, printable(source))
		}
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	} else {
		err = report.WriteText(os.Stdout, printable)
	}
	if err == nil && report.Failed() {
		return &exitError{status: exitFailure}
	}
	return err
}
