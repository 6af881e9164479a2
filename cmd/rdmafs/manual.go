package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"rdmafs/internal/cli/manual"
)

// manualCommand is a function because it describes every command, itself included.
func manualCommand() command {
	return command{
		name: "manual", operands: "rdmafs|mount.rdmafs", summary: "Print a man page, for `man -l -`.",
		define: printing(func(page string) (string, error) { return program().Page(page) }),
	}
}

// printing defines a command that prints the text that its operand names.
func printing(text func(name string) (string, error)) func(*pflag.FlagSet) runner {
	return func(*pflag.FlagSet) runner {
		return func(_ context.Context, _ *logrus.Logger, operands []string) error {
			found, err := text(operands[0])
			if err != nil {
				return usagef("%w", err)
			}
			_, err = fmt.Print(found)
			return err
		}
	}
}

func program() manual.Program {
	b := thisBuild()
	p := manual.Program{Version: b.version, Date: b.time.UTC().Format(time.DateOnly), Helper: helperCommand.describe()}
	for _, c := range commands() {
		p.Commands = append(p.Commands, c.describe())
	}
	return p
}

func (c command) describe() manual.Command {
	flags, _ := c.flags()
	onMount := c.name == unmountCommand.name || c.name == statsCommand.name || c.name == topCommand.name
	return manual.Command{Name: c.name, Alias: c.alias, Operands: c.operands, Trailer: c.trailer, Summary: c.summary, Flags: flags, OnMount: onMount}
}
