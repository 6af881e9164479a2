package manual

import (
	"embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"rdmafs/internal/options"
)

//go:embed scripts
var scripts embed.FS

// Script returns a shell's completion script. It holds no names: it asks the program, which answers with Complete.
func Script(shell string) (string, error) {
	text, err := scripts.ReadFile("scripts/rdmafs." + shell)
	if err != nil {
		return "", fmt.Errorf("there is no completion for %q: give bash, zsh or fish", shell)
	}
	return string(text), nil
}

// kind tells a script what to do with a Completion.
type kind string

const (
	words kind = "words"
	// items are parts of a list, which no space may follow.
	items kind = "items"
	// The shell finds these itself.
	directories kind = "directories"
	files       kind = "files"
	hosts       kind = "hosts"
)

type candidate struct{ word, help string }

// Completion is what can follow the start of a word.
type Completion struct {
	kind kind
	// kept is the part of the word that comes before each candidate.
	kept       string
	candidates []candidate
}

// String returns what the scripts read: a line with the kind, one with what is kept, and then a word, a tab and its help on each.
func (c Completion) String() string {
	lines := []string{string(c.kind), c.kept}
	for _, each := range c.candidates {
		lines = append(lines, each.word+"\t"+each.help)
	}
	return strings.Join(lines, "\n") + "\n"
}

// Surroundings are what a completion knows beyond the command line.
type Surroundings struct {
	// Mounts has the source of each mount point.
	Mounts           map[string]string
	Home, WorkingDir string
}

// Complete completes the last of the arguments, which may be empty.
func (p Program) Complete(args []string, around Surroundings) Completion {
	if len(args) == 0 {
		args = []string{""}
	}
	before, word := args[:len(args)-1], args[len(args)-1]
	c := p.complete(before, word, around)
	c.candidates = slices.DeleteFunc(c.candidates, func(each candidate) bool { return !strings.HasPrefix(c.kept+each.word, word) })
	return c
}

func (p Program) complete(before []string, word string, around Surroundings) Completion {
	if len(before) == 0 && strings.HasPrefix(word, "-") {
		return Completion{kind: words, candidates: []candidate{{"--help", "list the commands"}, {"--version", "print the version and the commit"}}}
	}
	if len(before) == 0 || len(before) == 1 && before[0] == "help" {
		c := Completion{kind: words}
		for _, command := range p.Commands {
			c.candidates = append(c.candidates, candidate{command.Name, command.Summary})
		}
		return c
	}
	for _, command := range p.Commands {
		if command.IsCalled(before[0]) {
			return command.complete(before[1:], word, around)
		}
	}
	return p.complete(append([]string{"mount"}, before...), word, around)
}

func (c Command) complete(before []string, word string, around Surroundings) Completion {
	if c.Trailer != "" && slices.Contains(before, "--") {
		return Completion{kind: files}
	}
	operands := strings.Fields(c.Operands)
	var awaited *pflag.Flag
	for _, arg := range before {
		switch flag, _, attached := c.valueFlag(arg); {
		case awaited != nil:
			awaited = nil
		case flag != nil && !attached:
			awaited = flag
		case !strings.HasPrefix(arg, "-") && len(operands) > 0 && !strings.HasSuffix(operands[0], "..."):
			operands = operands[1:]
		}
	}
	if awaited != nil {
		return flagValue(awaited, "", word)
	}
	if flag, value, attached := c.valueFlag(word); attached {
		return flagValue(flag, strings.TrimSuffix(word, value), value)
	}
	if strings.HasPrefix(word, "-") || len(operands) == 0 {
		return c.flagNames()
	}
	switch operand := strings.Trim(operands[0], "[]."); {
	case operand == "DIR" && c.OnMount, operand == "DIR|SOURCE":
		return mountPoints(word, around)
	case operand == "SOURCE", operand == "HOST":
		return Completion{kind: hosts}
	default:
		return placeholder(operand, words, "")
	}
}

// valueFlag returns the flag that arg names, if it takes a value, and the value if arg holds that too.
func (c Command) valueFlag(arg string) (flag *pflag.Flag, value string, attached bool) {
	if long, isLong := strings.CutPrefix(arg, "--"); isLong {
		long, value, attached = strings.Cut(long, "=")
		flag = c.Flags.Lookup(long)
	} else if len(arg) > 1 && arg[0] == '-' {
		flag, value, attached = c.Flags.ShorthandLookup(arg[1:2]), arg[2:], len(arg) > 2
	}
	if flag == nil || flag.NoOptDefVal != "" {
		return nil, "", false
	}
	return flag, value, attached
}

func (c Command) flagNames() Completion {
	completion := Completion{kind: words, candidates: []candidate{{"--help", "list the flags"}}}
	for _, flag := range c.flags() {
		_, usage := pflag.UnquoteUsage(flag)
		completion.candidates = append(completion.candidates, candidate{"--" + flag.Name, usage})
		if flag.Shorthand != "" {
			completion.candidates = append(completion.candidates, candidate{"-" + flag.Shorthand, usage})
		}
	}
	return completion
}

func flagValue(flag *pflag.Flag, kept, value string) Completion {
	if name, _ := pflag.UnquoteUsage(flag); name != "OPTIONS" {
		return placeholder(name, words, kept)
	}
	start := strings.LastIndex(value, ",") + 1
	name, _, hasValue := strings.Cut(value[start:], "=")
	c := Completion{kind: items, kept: kept + value[:start]}
	for _, option := range options.Table {
		if hasValue && slices.Contains(option.Names, name) {
			return placeholder(option.Value, items, c.kept+name+"=")
		}
		help, _, _ := strings.Cut(option.Help, ". ")
		for _, word := range option.Names {
			if option.Value != "" {
				word += "="
			}
			c.candidates = append(c.candidates, candidate{word, strings.TrimSuffix(help, ".")})
		}
	}
	return c
}

// placeholder completes what a synopsis calls name: a path, or one of several words with bars between them.
func placeholder(name string, ofWords kind, kept string) Completion {
	c := Completion{kind: ofWords, kept: kept}
	switch {
	case name == "DIR":
		c.kind = directories
	case name == "PATH", name == "FROM", name == "FILE":
		c.kind = files
	case strings.Contains(name, "|"):
		for word := range strings.SplitSeq(name, "|") {
			c.candidates = append(c.candidates, candidate{word: word})
		}
	}
	return c
}

// mountPoints spells them as word has begun: from the root, the home directory or the working directory.
func mountPoints(word string, around Surroundings) Completion {
	c, base := Completion{kind: words}, ""
	switch workingDir := strings.TrimSuffix(around.WorkingDir, "/") + "/"; {
	case strings.HasPrefix(word, "~/"):
		c.kept, base = "~/", around.Home+"/"
	case strings.HasPrefix(word, "./"):
		c.kept, base = "./", workingDir
	case word != "" && word[0] != '/':
		base = workingDir
	}
	for _, dir := range slices.Sorted(maps.Keys(around.Mounts)) {
		if rest, within := strings.CutPrefix(dir, base); within {
			c.candidates = append(c.candidates, candidate{rest, around.Mounts[dir]})
		}
	}
	return c
}
