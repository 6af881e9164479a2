package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"rdmafs/internal/cli/tree"
)

const patternHint = "it looks like a pattern, which only --glob expands"

var errNoMatch = errors.New("nothing matches the pattern")

// patterns is what a command does about the wildcards in its operands.
type patterns struct {
	// glob is --glob. lenient is -f, under which an absent name is no failure.
	glob, lenient bool
	// unmatched has the patterns that stand for nothing. They stay among the operands, so that the others keep their roles.
	unmatched []string
}

// expand returns the operands to work on. The TO of a command is only ever a name.
func (r *pathRun) expand(cmd *cobra.Command, operands []string) (expanded []string, _ error) {
	var found []string
	for i, operand := range operands {
		switch isDestination := i == len(operands)-1 && strings.HasSuffix(cmd.Use, " TO"); {
		case isDestination || !tree.IsPattern(operand):
			expanded = append(expanded, operand)
		case !r.glob:
			if r.lenient && errors.Is(r.sites.Check(r.ctx, operand), syscall.ENOENT) {
				r.log.Warnf("%q does not exist: %s", operand, patternHint)
			}
			expanded = append(expanded, operand)
		default:
			matches, err := r.sites.Glob(r.ctx, operand)
			found = append(found, matches...)
			switch {
			case err != nil && len(matches) == 0:
				return nil, fmt.Errorf("cannot expand %q: %w", operand, err)
			case err != nil:
				r.complain("find all of", operand, err)
			case len(matches) == 0:
				r.unmatched, matches = append(r.unmatched, operand), []string{operand}
			}
			expanded = append(expanded, matches...)
		}
	}
	// A name that one pattern has found may be spelt as another that has found nothing.
	r.unmatched = slices.DeleteFunc(r.unmatched, func(pattern string) bool { return slices.Contains(found, pattern) })
	if len(expanded) > len(operands) && cmd.Args(cmd, expanded) != nil {
		return nil, fmt.Errorf("the patterns match too many names for `rdmafs %s`", cmd.Use)
	}
	return expanded, nil
}

// withHint explains the absence of a name that looks like a pattern.
func (p patterns) withHint(err error, names ...string) error {
	if !p.glob && errors.Is(err, syscall.ENOENT) && slices.ContainsFunc(names, tree.IsPattern) {
		return fmt.Errorf("%w: %s", err, patternHint)
	}
	return err
}
