package tree

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode"
)

// Package path does the matching. Its sets are stricter than a shell's, so each is spelt anew for it.

var (
	// shellToken matches an escaped character, a set, or a bracket or backslash that starts neither.
	// A ] that comes first in a set is one of its members.
	shellToken = regexp.MustCompile(`(?s)\\.|\[(?:[!^]\]|\]|[!^]` + inSet + `|\[:\w+:\]|\\.|[^\]\\!^])` + inSet + `*\]|[\[\\]`)
	// setMember matches a class, or a character and perhaps the other end of its range.
	setMember = regexp.MustCompile(`(?s)(\[:\w+:\])|\\?(.)(?:-\\?(.))?`)
)

const inSet = `(?:\[:\w+:\]|\\.|[^\]\\])`

// wildcardName is one name of a shell's pattern, in the syntax of package path.
type wildcardName string

func parseWildcards(name string) (_ wildcardName, failure error) {
	return wildcardName(shellToken.ReplaceAllStringFunc(name, func(token string) string {
		switch {
		case len(token) == 1:
			return `\` + token
		case token[0] == '\\':
			return token
		}
		set, err := spellSet(token[1 : len(token)-1])
		if err != nil {
			failure = err
		}
		return set
	})), failure
}

// spellSet takes what stands between the brackets.
func spellSet(members string) (string, error) {
	var set strings.Builder
	if members[0] == '!' || members[0] == '^' {
		set.WriteByte('^')
		members = members[1:]
	}
	for _, member := range setMember.FindAllStringSubmatch(members, -1) {
		switch class, low, high := member[1], member[2], member[3]; {
		case high != "":
			fmt.Fprintf(&set, `\%s-\%s`, low, high)
		case class == "":
			fmt.Fprintf(&set, `\%s`, low)
		default:
			inClass, err := regexp.Compile("[" + class + "]")
			if err != nil {
				return "", fmt.Errorf("%s is no class of characters: write one such as [:alpha:] or [:digit:]", class)
			}
			for r := range rune(unicode.MaxASCII + 1) {
				if inClass.MatchString(string(r)) {
					fmt.Fprintf(&set, `\%c`, r)
				}
			}
		}
	}
	return "[" + set.String() + "]", nil
}

// matches leaves out a hidden name unless the pattern spells its dot.
func (w wildcardName) matches(name string) bool {
	if strings.HasPrefix(name, ".") && !strings.HasPrefix(strings.TrimPrefix(string(w), `\`), ".") {
		return false
	}
	matched, _ := path.Match(string(w), name) // It refuses only a set that is not UTF-8, which then matches nothing.
	return matched
}
