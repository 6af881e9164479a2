package exclude

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	errUnclosed = errors.New(`a [ has no ]: write \[ for the character itself`)
	className   = regexp.MustCompile(`^\[:[^\]]*:\]`)
)

// byteSet is what a pair of brackets matches.
type byteSet [256]bool

// parseSet reads what follows an opening bracket, and returns what follows the closing one.
func parseSet(text string) (set byteSet, rest string, err error) {
	negated := strings.HasPrefix(text, "!") || strings.HasPrefix(text, "^")
	if negated {
		text = text[1:]
	}
	for first := true; first || !strings.HasPrefix(text, "]"); first = false {
		if class := className.FindString(text); class != "" {
			text, err = text[len(class):], set.addClass(class)
		} else {
			text, err = set.addRange(text)
		}
		if err != nil {
			return set, "", err
		}
	}
	for b := range set {
		set[b] = set[b] != negated && b != '/'
	}
	return set, text[1:], nil
}

// addClass takes a name such as [:alpha:].
func (s *byteSet) addClass(name string) error {
	class, err := regexp.Compile("[" + name + "]")
	if err != nil {
		return fmt.Errorf("%q is no class of characters, as [:alpha:] and [:digit:] are", name)
	}
	for b := range s {
		s[b] = s[b] || class.MatchString(string(rune(b)))
	}
	return nil
}

// addRange takes one byte from the text, or two with a dash between them.
func (s *byteSet) addRange(text string) (rest string, err error) {
	low, rest, err := nextByte(text)
	high := low
	if err == nil && strings.HasPrefix(rest, "-") && !strings.HasPrefix(rest, "-]") {
		high, rest, err = nextByte(rest[1:])
	}
	for b := int(low); b <= int(max(low, high)); b++ {
		s[b] = true
	}
	return rest, err
}

func nextByte(text string) (b byte, rest string, _ error) {
	if text = strings.TrimPrefix(text, `\`); text == "" {
		return 0, "", errUnclosed
	}
	return text[0], text[1:], nil
}

func (s *byteSet) expression() string {
	var members strings.Builder
	for b, isMember := range s {
		if isMember {
			members.WriteString(literal(byte(b)))
		}
	}
	return `[\x{100}` + members.String() + "]" // No byte is U+0100, which keeps an empty set well formed.
}
