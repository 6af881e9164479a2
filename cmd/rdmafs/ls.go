package main

import (
	"strconv"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/cli/tree"
)

// lsTrouble is the status that ls(1) has for an operand that it cannot access.
const lsTrouble = 2

func lsCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "ls PATH...", Args: cobra.MinimumNArgs(1),
		Short:             "List directories on a server, without a mount.",
		ValidArgsFunction: manual.Files,
		Long:              pathHelp,
	}
	flags := cmd.Flags()
	l := &tree.Lister{}
	flags.BoolVarP(&l.Long, "long", "l", false, "show modes, owners, sizes and times")
	flags.BoolVarP(&l.Recursive, "recursive", "R", false, "list the directories within too")
	flags.BoolVarP(&l.Directories, "directory", "d", false, "show a directory itself, and not what it holds")
	choiceFlag(flags, &l.Hidden, tree.ShowAll, "all", "a", "as -A, and show . and .. too")
	choiceFlag(flags, &l.Hidden, tree.ShowDotNames, "almost-all", "A", "show the names that start with a dot")
	choiceFlag(flags, &l.Order, tree.ByTime, "by-time", "t", "put the newest first")
	choiceFlag(flags, &l.Order, tree.BySize, "by-size", "S", "put the largest first")
	flags.BoolVarP(&l.Reverse, "reverse", "r", false, "reverse the order")
	flags.BoolVarP(&l.Human, "human-readable", "h", false, "with -l, show sizes such as 1.5G")
	cmd.RunE = onPaths(flags, log, lsTrouble, func(r *pathRun, operands []string) error {
		l.Out, l.Show, l.Complain = r.out, nameFilter(), r.complain
		l.List(r.ctx, r.locate(operands), len(operands) > 1)
		return nil
	})
	return cmd
}

// choiceFlag defines one of several flags that set the same thing. As in coreutils, the last one given counts.
func choiceFlag[T comparable](flags *pflag.FlagSet, setting *T, meaning T, name, shorthand, usage string) {
	flags.VarPF(choice[T]{setting, meaning}, name, shorthand, usage).NoOptDefVal = "true"
}

type choice[T comparable] struct {
	setting *T
	meaning T
}

func (c choice[T]) Set(text string) error {
	chosen, err := strconv.ParseBool(text)
	if chosen {
		*c.setting = c.meaning
	}
	return err
}

func (c choice[T]) String() string { return strconv.FormatBool(*c.setting == c.meaning) }

func (choice[T]) Type() string { return "bool" }
