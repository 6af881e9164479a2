package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/daemon/mounts"
)

// completionCommand takes the place of cobra's own. manual.Script says why.
func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "completion bash|zsh|fish", Args: cobra.ExactArgs(1), ValidArgs: []string{"bash", "zsh", "fish"},
		Short: "Print a shell's completion script.",
		RunE:  func(_ *cobra.Command, operands []string) error { return printFound(manual.Script(operands[0])) },
	}
}

// mountPoints offers less where it cannot find something out, since a completion has nowhere to report an error.
func mountPoints(_ *cobra.Command, _ []string, word string) ([]string, cobra.ShellCompDirective) {
	var around manual.Surroundings
	around.Mounts, _ = mounts.Sources()
	around.Home, _ = filepath.EvalSymlinks(os.Getenv("HOME"))
	around.WorkingDir, _ = syscall.Getwd() // os.Getwd would keep the links in $PWD, which the mount table does not have.
	return append(around.MountPoints(word), manual.NamedExports(word)...), cobra.ShellCompDirectiveNoFileComp
}

// completeRun offers sources and their directories in turn, and files for the command.
func completeRun(cmd *cobra.Command, before []string, word string) ([]string, cobra.ShellCompDirective) {
	// Cobra has parsed the line once with a "--" of its own at the end, so a "--" just before the word cannot be seen.
	// The command is told from a source by its want of a colon.
	each, complete := splitMounts(before)
	isCommand := func(operands []string) bool { return !strings.Contains(operands[0], ":") }
	switch {
	case slices.ContainsFunc(each, isCommand), !complete && isCommand(before[len(before)-1:]), complete && strings.Contains(word, "/"):
		return nil, cobra.ShellCompDirectiveDefault
	case !complete:
		return manual.Directories(cmd, before, word)
	default:
		return manual.Sources(cmd, before, word)
	}
}
