package manual

import (
	"embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"rdmafs/internal/options"
)

//go:embed scripts
var scripts embed.FS

// Script returns a shell's completion script. It holds no names: it asks cobra's __complete command for them.
//
// Cobra's own scripts would do less. The one for bash works only with the bash-completion package loaded,
// the one for fish fails after an open quote, the one for zsh after ~/, and none can offer host names.
func Script(shell string) (string, error) {
	text, err := scripts.ReadFile("scripts/rdmafs." + shell)
	if err != nil {
		return "", fmt.Errorf("there is no completion for %q: give bash, zsh or fish", shell)
	}
	return string(text), nil
}

// The scripts know these directives by their numbers.
const (
	words       = cobra.ShellCompDirectiveNoFileComp // 4
	files       = cobra.ShellCompDirectiveDefault    // 0
	directories = cobra.ShellCompDirectiveFilterDirs // 16
	// inList is added to one of those for a part of -o's list. That part starts after the last comma or equals sign, and no space follows it.
	inList = cobra.ShellCompDirectiveNoSpace // 2
	// hosts is our own, and has the shell offer the host names that it knows.
	hosts cobra.ShellCompDirective = 256
)

// Directories completes an operand with names that the shell finds itself.
var Directories = cobra.FixedCompletions(nil, directories)

// Operands completes each operand with its own function. After those it offers the flags.
func Operands(each ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, before []string, word string) (found []string, _ cobra.ShellCompDirective) {
		if len(before) < len(each) {
			return each[len(before)](cmd, before, word)
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if _, usage := pflag.UnquoteUsage(flag); !flag.Hidden {
				found = append(found, cobra.CompletionWithDesc("--"+flag.Name, usage))
				if flag.Shorthand != "" {
					found = append(found, cobra.CompletionWithDesc("-"+flag.Shorthand, usage))
				}
			}
		})
		return startingWith(word, found), words
	}
}

// Options completes the last name or value in a list of mount options.
func Options(_ *cobra.Command, _ []string, list string) (found []string, _ cobra.ShellCompDirective) {
	item := list[strings.LastIndex(list, ",")+1:]
	name, value, hasValue := strings.Cut(item, "=")
	for _, option := range options.Table {
		if hasValue && slices.Contains(option.Names, name) {
			return optionValues(option.Value, value)
		}
		help, _, _ := strings.Cut(option.Help, ". ")
		for _, word := range option.Names {
			if option.Value != "" {
				word += "="
			}
			found = append(found, cobra.CompletionWithDesc(word, strings.TrimSuffix(help, ".")))
		}
	}
	return startingWith(item, found), words | inList
}

// optionValues completes a value whose synopsis is a kind of path, or several words with bars between them.
func optionValues(synopsis, typed string) ([]string, cobra.ShellCompDirective) {
	switch {
	case synopsis == "DIR":
		return nil, directories | inList
	case synopsis == "PATH", synopsis == "FILE":
		return nil, files | inList
	case strings.Contains(synopsis, "|"):
		return startingWith(typed, strings.Split(synopsis, "|")), words | inList
	}
	return nil, words | inList
}

func startingWith(typed string, candidates []string) []string {
	return slices.DeleteFunc(candidates, func(each string) bool { return !strings.HasPrefix(each, typed) })
}

// Surroundings are what the completion of a mount point knows beyond the command line.
type Surroundings struct {
	// Mounts has the source of each mount point.
	Mounts           map[string]string
	Home, WorkingDir string
}

// MountPoints spells them as word has begun: from the root, the home directory or the working directory.
func (s Surroundings) MountPoints(word string) (found []string) {
	start, base := "", ""
	switch workingDir := strings.TrimSuffix(s.WorkingDir, "/") + "/"; {
	case strings.HasPrefix(word, "~/"):
		start, base = "~/", s.Home+"/"
	case strings.HasPrefix(word, "./"):
		start, base = "./", workingDir
	case word != "" && word[0] != '/':
		base = workingDir
	}
	for _, dir := range slices.Sorted(maps.Keys(s.Mounts)) {
		if rest, within := strings.CutPrefix(dir, base); within {
			found = append(found, cobra.CompletionWithDesc(start+rest, s.Mounts[dir]))
		}
	}
	return startingWith(word, found)
}
