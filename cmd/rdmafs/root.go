package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/options"
	"rdmafs/internal/sys/memory"
)

// errOperands says that the operands do not fit the synopsis. The user is shown the synopsis, and not this text.
var errOperands = errors.New("wrong operands")

// rootCommand returns the program, ready to run args. It has only the helper's command if mount(8) called it.
func rootCommand(log *logrus.Logger, program string, args []string) *cobra.Command {
	root := &cobra.Command{
		Use: "rdmafs SOURCE DIR", Short: "rdmafs mounts NFS exports over RDMA, without root.",
		Long: "SOURCE is host:/path, [ipv6]:/path or nfs://host[:port]/path.\n" +
			"NAME: is the export that NAME.conf describes, in ~/.config/rdmafs or /etc/rdmafs, with the lines SOURCE=, DIR= and OPTIONS=.",
		// A mistyped command is reported as that, and not by the first of its flags.
		DisableFlagParsing: true, Args: cobra.ArbitraryArgs, RunE: runWithoutCommand, SuggestionsMinimumDistance: 2,
		// main reports each error, in one line.
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRun: func(*cobra.Command, []string) { memory.RaiseLockedLimit() },
	}
	root.Flags().BoolP("help", "h", false, "list the commands")
	root.Flags().BoolP("version", "V", false, "print the version and the commit")
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.SetHelpFunc(printHelp)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return explainFlagError(cmd, err, args) })

	cobra.EnableCommandSorting = false
	if strings.HasPrefix(filepath.Base(program), "mount.") {
		root.AddCommand(helperCommand(log))
		root.SetArgs(append([]string{"mount"}, args...))
	} else {
		root.AddCommand(runCommand(log), mountCommand(log), unmountCommand(log), listCommand(), serveCommand(log), statsCommand(), topCommand(log),
			cpCommand(log), syncCommand(log), mvCommand(log), lsCommand(log), catCommand(log), duCommand(log), mkdirCommand(log), rmCommand(log), warmCommand(log), quotaCommand(log),
			doctorCommand(), exportsCommand(log), completionCommand(), manualCommand(log), pythonCommand(log))
		root.SetArgs(spellOut(args))
	}
	for _, cmd := range root.Commands() {
		applyConventions(cmd)
	}
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Short, help.Args = "Show a command's flags.", helpOperands
	return root
}

// spellOut rewrites the short forms that cobra does not know: a mount without the word mount, and -oOPTIONS as the word to complete.
func spellOut(args []string) []string {
	if last := len(args) - 1; last > 1 && args[0] == cobra.ShellCompRequestCmd {
		word := []string{args[last]}
		if list, attached := strings.CutPrefix(args[last], "-o"); attached && list != "" {
			word = []string{"-o", list}
		}
		return slices.Concat(args[:1], spellOut(args[1:last]), word)
	}
	if len(args) == 0 || slices.Contains([]string{"--version", "-V"}, args[0]) {
		return args
	}
	if args[0] == "--help" || args[0] == "-h" {
		return append([]string{"help"}, args[1:]...)
	}
	if strings.HasPrefix(args[0], "-") || strings.ContainsAny(args[0], ":/") {
		return append([]string{"mount"}, args...)
	}
	return args
}

// applyConventions gives a command what all of ours have in common.
func applyConventions(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	cmd.DisableFlagsInUseLine = !flags.HasFlags()
	// Cobra's own --help would take -h, which ls and du need for sizes.
	flags.Bool("help", false, "list the flags")
	if flags.Lookup("options") != nil {
		_ = cmd.RegisterFlagCompletionFunc("options", manual.Options) // It fails only for a flag that is absent or registered.
	}
	check := cmd.Args
	cmd.Args = func(cmd *cobra.Command, operands []string) error {
		if check(cmd, operands) != nil {
			return usagef("usage: rdmafs %s: see `rdmafs %s --help`", manual.Usage(cmd), cmd.Name())
		}
		return nil
	}
}

func runWithoutCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		root.SetOut(os.Stderr)
		printHelp(root, nil)
		return &exitError{status: exitUsage}
	}
	if slices.Contains([]string{"--version", "-V", "version"}, args[0]) {
		_, err := fmt.Println(thisBuild())
		return err
	}
	return unknownCommand(root, args[0])
}

func helpOperands(help *cobra.Command, operands []string) error {
	if found, _, _ := help.Root().Find(operands); len(operands) > 0 && !found.HasParent() {
		return unknownCommand(found, operands[0])
	}
	return nil
}

func unknownCommand(root *cobra.Command, word string) error {
	advice := "see `rdmafs --help`"
	if similar := root.SuggestionsFor(word); len(similar) > 0 && word != "" {
		advice = fmt.Sprintf("did you mean %s? `rdmafs --help` lists the commands", strings.Join(similar, " or "))
	}
	return usagef("%q is neither a command nor a source such as host:/path: %s", word, advice)
}

// explainFlagError lets -h ask for help only as a word of its own. After `cp -ah`, status 0 would say that the copy was made.
func explainFlagError(cmd *cobra.Command, err error, args []string) error {
	if errors.Is(err, pflag.ErrHelp) {
		if slices.Contains(args, "-h") {
			return err
		}
		err = errors.New("unknown shorthand flag: 'h'")
	}
	return usagef("%v: see `rdmafs %s --help`", err, cmd.Name())
}

// plainValue hides a value's IsBoolFlag method, for which pflag would print "[=true|false]" after the flag.
type plainValue struct{ pflag.Value }

// printHelp puts the details after the flags, where cobra would put them first, because those of mount fill several screens.
func printHelp(cmd *cobra.Command, _ []string) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() == "bool" {
			flag.Value = plainValue{flag.Value}
		}
	})
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "%s\n\n%s", cmd.Short, cmd.UsageString())
	if cmd.Long != "" {
		fmt.Fprintf(out, "\n%s\n", cmd.Long)
	}
	if cmd.Name() == "mount" {
		options.WriteHelp(out)
	}
}
