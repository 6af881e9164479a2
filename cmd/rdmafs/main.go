// Command rdmafs mounts NFS exports over RDMA, without root.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"rdmafs/internal/job"
	"rdmafs/internal/sys/memory"
)

// Exit statuses, as mount(8) has them.
const (
	exitUsage   = 1
	exitFailure = 32
)

// command is one subcommand. operands is their synopsis, with optional ones in brackets.
type command struct {
	name, operands, summary string
	// trailer is the synopsis of the words that must follow "--", and may be empty.
	trailer string
	// optionalWith names a boolean flag with which no operand is needed, and may be empty.
	optionalWith string
	// alias is another name that works, and may be empty.
	alias  string
	define func(*pflag.FlagSet) runner
	// details prints the rest of the help, and may be nil.
	details func(io.Writer)
}

// runner does a command's work. ctx ends on SIGINT or SIGTERM.
type runner func(ctx context.Context, log *logrus.Logger, operands []string) error

func commands() []command {
	return []command{
		runCommand, mountCommand, unmountCommand, listCommand, serveCommand, statsCommand, topCommand,
		cpCommand, lsCommand, catCommand, duCommand, rmCommand, warmCommand, quotaCommand,
		doctorCommand, exportsCommand, completionCommand, manualCommand(),
	}
}

// exitError ends the program with a status other than exitFailure. Without a cause it prints nothing.
type exitError struct {
	status int
	cause  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.cause) }

func usagef(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

func main() {
	memory.SpareAddressSpace()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	log := newLogger()
	err := dispatch(ctx, log)
	stop()
	status := exitFailure
	if exit, ok := errors.AsType[*exitError](err); ok {
		status, err = exit.status, exit.cause
	} else if err == nil {
		return
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if err != nil {
		log.Error(err)
	}
	os.Exit(status)
}

func dispatch(ctx context.Context, log *logrus.Logger) error {
	if job.IsKeeper() {
		return endAs(job.Keep(log))
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "mount.") {
		return helperCommand.run(ctx, log, os.Args[1:])
	}
	return run(ctx, log, os.Args[1:])
}

func run(ctx context.Context, log *logrus.Logger, args []string) error {
	if len(args) == 0 {
		writeOverview(os.Stderr)
		return &exitError{status: exitUsage}
	}
	switch args[0] {
	case "--version", "-V", "version":
		fmt.Println(thisBuild())
		return nil
	case completeVerb:
		return complete(args[1:])
	case pythonVerb:
		return servePython(log)
	case job.DaemonVerb:
		return serveJob(log, args[1:])
	case "help", "--help", "-h":
		if len(args) == 1 {
			writeOverview(os.Stdout)
			return nil
		}
		args = []string{args[1], "--help"}
	}
	for _, c := range commands() {
		if c.describe().IsCalled(args[0]) {
			return c.run(ctx, log, args[1:])
		}
	}
	if strings.HasPrefix(args[0], "-") || strings.ContainsAny(args[0], ":/") {
		return mountCommand.run(ctx, log, args)
	}
	return usagef("%q is neither a command nor a source such as host:/path: see `rdmafs --help`", args[0])
}

func (c command) flags() (*pflag.FlagSet, runner) {
	flags := pflag.NewFlagSet(c.name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() {}
	flags.SetOutput(io.Discard)
	return flags, c.define(flags)
}

func (c command) run(ctx context.Context, log *logrus.Logger, args []string) error {
	flags, work := c.flags()
	err := flags.Parse(args)
	// The h of `cp -ah` is no call for help, and status 0 would say that the copy was made.
	if errors.Is(err, pflag.ErrHelp) && !slices.ContainsFunc(args, asksForHelp) {
		err = errors.New("unknown shorthand flag: 'h'")
	}
	if errors.Is(err, pflag.ErrHelp) {
		fmt.Printf("Usage: rdmafs %s %s\n\n%s\n", c.name, c.describe().Synopsis(), c.summary)
		if flags.HasFlags() {
			fmt.Printf("\nFlags:\n%s", flagHelp(flags))
		}
		if c.details != nil {
			c.details(os.Stdout)
		}
		return nil
	}
	if err != nil {
		return usagef("%v: see `rdmafs %s --help`", err, c.name)
	}
	if !c.fits(flags) {
		return usagef("usage: rdmafs %s: see `rdmafs %s --help`", c.describe().Usage(), c.name)
	}
	return work(ctx, log, flags.Args())
}

func asksForHelp(arg string) bool { return arg == "-h" || strings.HasPrefix(arg, "--help") }

// plainValue hides a value's IsBoolFlag method, for which pflag would print "[=true|false]" after the flag.
type plainValue struct{ pflag.Value }

func flagHelp(flags *pflag.FlagSet) string {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() == "bool" {
			flag.Value = plainValue{flag.Value}
		}
	})
	return flags.FlagUsagesWrapped(80)
}

// fits reports whether the operands are as many as the synopsis has.
func (c command) fits(flags *pflag.FlagSet) bool {
	given, most := flags.NArg(), len(strings.Fields(c.operands))
	if c.trailer != "" {
		return flags.ArgsLenAtDash() == most && given > most
	}
	if optional, _ := flags.GetBool(c.optionalWith); optional && given == 0 {
		return true
	}
	if strings.Contains(c.operands, "...") {
		return given >= most
	}
	return given <= most && (given >= most-strings.Count(c.operands, "[") || given > 0 && sourceIsOptional(flags))
}

func writeOverview(w io.Writer) {
	const synopsisWidth = 17
	fmt.Fprint(w, "rdmafs mounts NFS exports over RDMA, without root.\n\nCommands:\n")
	for _, c := range commands() {
		synopsis := c.describe().Usage()
		if len(synopsis) > synopsisWidth {
			synopsis += "\n  " + strings.Repeat(" ", synopsisWidth)
		}
		fmt.Fprintf(w, "  %-*s %s\n", synopsisWidth, synopsis, c.summary)
	}
	fmt.Fprint(w, "\nSOURCE is host:/path, [ipv6]:/path or nfs://host[:port]/path.\n`rdmafs COMMAND --help` lists a command's flags.\n`rdmafs --version` names the commit.\n")
}
