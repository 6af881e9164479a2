// Package manual turns the commands' flag sets and the table of mount options into man pages and shell completions.
package manual

import (
	"strings"

	"github.com/spf13/pflag"
)

// Command describes a command. Operands is their synopsis, with optional ones in brackets.
type Command struct {
	Name, Operands, Summary string
	// Trailer is the synopsis of the words that follow "--", and may be empty.
	Trailer string
	// Alias is another name that works, and may be empty.
	Alias string
	Flags *pflag.FlagSet
	// OnMount says that its DIR is a mount that exists.
	OnMount bool
}

// Program describes rdmafs. Helper is what it does when mount(8) calls it.
type Program struct {
	Version, Date string
	Commands      []Command
	Helper        Command
}

// IsCalled reports whether a word names the command.
func (c Command) IsCalled(word string) bool {
	return word == c.Name || word == c.Alias && word != ""
}

func (c Command) flags() (all []*pflag.Flag) {
	c.Flags.VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			all = append(all, flag)
		}
	})
	return all
}

// Synopsis returns what follows the command's name.
func (c Command) Synopsis() string {
	if !c.Flags.HasFlags() {
		return c.withTrailer(c.Operands)
	}
	return c.withTrailer(c.Operands + " [flags]")
}

// Usage returns the command's name and what must follow it.
func (c Command) Usage() string { return c.withTrailer(c.Name + " " + c.Operands) }

func (c Command) withTrailer(words string) string {
	if c.Trailer != "" {
		words += " -- " + c.Trailer
	}
	return strings.TrimSpace(words)
}
