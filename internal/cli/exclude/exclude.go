// Package exclude matches paths against the patterns of rsync's --exclude.
//
// Each pattern becomes a regular expression, so that no pattern and no name can make a match slow. Like rsync, it works on bytes:
// a name need not be UTF-8, and "?" stands for one byte.
package exclude

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// List is the patterns in their order. The zero value excludes nothing. It is a pflag.Value.
type List struct{ rules []rule }

type rule struct {
	// expression is matched against the path with a slash before it.
	expression               *regexp.Regexp
	include, onlyDirectories bool
	// withDirectory is for "dir/***", which matches a directory as if its path ended in a slash.
	withDirectory bool
}

// Set adds a pattern. As for rsync, "+ " before it makes an exception to the later ones, "- " changes nothing, and "!" alone empties the list.
func (l *List) Set(pattern string) error {
	if pattern == "!" {
		l.rules = nil
		return nil
	}
	var r rule
	if pattern, r.include = strings.CutPrefix(pattern, "+ "); !r.include {
		pattern = strings.TrimPrefix(pattern, "- ")
	}
	if pattern == "" {
		return nil
	}
	pattern, r.onlyDirectories = strings.CutSuffix(pattern, "/")
	r.withDirectory = strings.HasSuffix(pattern, "***")
	body, err := translate(pattern)
	if err != nil {
		return err
	}
	start := "/"
	if strings.HasPrefix(pattern, "/") || strings.HasPrefix(pattern, "**") {
		start = "^"
	}
	if r.expression, err = regexp.Compile("(?s)" + start + body + "$"); err != nil {
		return errors.New("the pattern is too long")
	}
	l.rules = append(l.rules, r)
	return nil
}

func (*List) String() string { return "" }

// Type names the flag's argument.
func (*List) Type() string { return "PATTERN" }

// IsEmpty reports whether there is no pattern.
func (l *List) IsEmpty() bool { return len(l.rules) == 0 }

// Excludes takes a path from the top of the transfer, which starts with a slash. The first pattern that matches decides.
func (l *List) Excludes(path string, isDirectory bool) bool {
	path = bytesAsRunes(path)
	for _, r := range l.rules {
		subject := path
		if isDirectory && r.withDirectory {
			subject += "/"
		}
		if (isDirectory || !r.onlyDirectories) && r.expression.MatchString(subject) {
			return !r.include
		}
	}
	return false
}

func bytesAsRunes(text string) string {
	runes := make([]rune, len(text))
	for i := range len(text) {
		runes[i] = rune(text[i])
	}
	return string(runes)
}

func literal(b byte) string { return fmt.Sprintf(`\x%02x`, b) }

// translate returns the regular expression for a pattern. A backslash is an escape only in a pattern that has a wildcard.
func translate(pattern string) (string, error) {
	var out strings.Builder
	for hasWildcard := strings.ContainsAny(pattern, "*?["); pattern != ""; {
		first, rest := pattern[0], pattern[1:]
		switch {
		case strings.HasPrefix(pattern, "**"):
			out.WriteString(".*")
			rest = strings.TrimLeft(rest, "*")
		case first == '*':
			out.WriteString("[^/]*")
		case first == '?':
			out.WriteString("[^/]")
		case first == '[':
			set, after, err := parseSet(rest)
			if err != nil {
				return "", err
			}
			out.WriteString(set.expression())
			rest = after
		case first == '\\' && hasWildcard && rest == "":
			return "", errors.New(`it ends in a backslash: write \\ for the character itself`)
		case first == '\\' && hasWildcard:
			out.WriteString(literal(rest[0]))
			rest = rest[1:]
		default:
			out.WriteString(literal(first))
		}
		pattern = rest
	}
	return out.String(), nil
}
