package named

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/ini.v1"

	"rdmafs/internal/options"
)

// The format is that of EnvironmentFile= in systemd.exec(5), with comments allowed after a value too. Nothing is expanded.

var keys = []string{"SOURCE", "DIR", "OPTIONS"}

var (
	// statement matches a comment or an assignment, which goes on past a line's end within its quotes or after a backslash.
	statement = regexp.MustCompile(`(?s)[ \t]*[#;][^\n]*\n?|(?:[^=\n]*=[ \t]*(?:"(?:\\.|[^"\\])*"|'[^']*')?)?(?:\\.|[^\n])*\n?`)
	// A backslash stands for the next character outside quotes, and before four characters only within double ones.
	escapeOutsideQuotes = regexp.MustCompile(`\\(.)`)
	escapeWithinQuotes  = regexp.MustCompile("\\\\([\"\\\\`$])")
	// variable matches the start of what a shell would expand.
	variable = regexp.MustCompile(`\$[\w{(]`)
	// oneLine prepares a statement for the library, which reads by lines and wants a space before a comment.
	oneLine = strings.NewReplacer("\\\n", "", "\n", " ", "\t#", " #", "\t;", " ;")
	// lineEnds makes the line ends of other systems ours.
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// parse hands the library one statement at a time, since it does not tell which line a key is on.
func (e *Export) parse(data []byte, home string) error {
	text, _, err := transform.String(unicode.BOMOverride(encoding.Nop.NewDecoder()), string(data))
	if err != nil {
		return fmt.Errorf("%s: %w", e.File, err)
	}
	// As for systemd, the last assignment to a key counts, and an earlier one need not make sense.
	faults, line := map[string]error{}, 1
	for _, written := range statement.FindAllString(lineEnds.Replace(text), -1) {
		key, value, err := assignment(written)
		if err != nil {
			return fmt.Errorf("%s, line %d: %w", e.File, line, err)
		}
		delete(faults, key)
		if err := e.set(key, value, home); err != nil {
			faults[key] = fmt.Errorf("%s, line %d: %w", e.File, line, err)
		}
		line += strings.Count(written, "\n")
	}
	for _, key := range keys {
		if faults[key] != nil {
			return faults[key]
		}
	}
	if e.Source == "" {
		return fmt.Errorf("%s names no source: add a line such as SOURCE=host:/path", e.File)
	}
	return nil
}

// assignment returns no key for a statement that says nothing about the export.
func assignment(written string) (key, value string, err error) {
	written = strings.TrimSpace(oneLine.Replace(written))
	if written == "" || written[0] == '#' || written[0] == ';' {
		return "", "", nil
	}
	file, err := ini.LoadSources(ini.LoadOptions{
		KeyValueDelimiters: "=", SpaceBeforeInlineComment: true, PreserveSurroundedQuote: true, IgnoreContinuation: true,
	}, []byte(strings.TrimPrefix(written, "export ")))
	if err != nil || len(file.Section("").Keys()) != 1 {
		return "", "", fmt.Errorf("%.60q is not KEY=VALUE: the keys are SOURCE, DIR and OPTIONS, and a comment starts with #", written)
	}
	entry := file.Section("").Keys()[0]
	if value, err = unquote(entry.Value()); err != nil {
		return "", "", err
	}
	key = entry.Name()
	nearest := options.Nearest(key, keys)
	inEnvironment, exported := os.LookupEnv(key)
	switch {
	case nearest == key:
		return key, value, nil
	case !strings.HasSuffix(key, nearest): // A key with a word before it, such as TMPDIR, is no slip of the hand.
		return "", "", fmt.Errorf("unknown key %q: did you mean %s?", key, nearest)
	case exported && inEnvironment == value: // The systemd unit exports the file's lines, so one such as KRB5CCNAME has had its effect.
		return "", "", nil
	default:
		return "", "", fmt.Errorf("unknown key %.60q: the keys are SOURCE, DIR and OPTIONS", key)
	}
}

func unquote(value string) (string, error) {
	switch {
	case strings.HasPrefix(value, "“"), strings.HasPrefix(value, "‘"):
		return "", errors.New(`the value has typographic quotes: write plain ones, " or '`)
	case value == "" || value[0] != '"' && value[0] != '\'':
		return escapeOutsideQuotes.ReplaceAllString(value, "$1"), nil
	case len(value) < 2 || value[len(value)-1] != value[0]:
		return "", fmt.Errorf("the value starts with %c and does not end with it: put the quotes around all of it", value[0])
	case value[0] == '"':
		return escapeWithinQuotes.ReplaceAllString(value[1:len(value)-1], "$1"), nil
	default:
		return value[1 : len(value)-1], nil
	}
}

// set takes relative paths to be in the home directory, where the systemd unit runs.
func (e *Export) set(key, value, home string) (err error) {
	switch key {
	case "SOURCE":
		e.Source = value
		_, err = options.ParseSource(value)
	case "DIR":
		e.Dir, err = absolute(value, home)
	case "OPTIONS":
		e.Options = value
		if home != "" {
			e.Options = options.Anchor(value, home)
		}
		var settings *options.Mount
		if settings, err = options.ParsePart(e.Options); err == nil {
			err = CheckForVariables(settings.Cache.Dir)
		}
	}
	return err
}

// CheckForVariables refuses a directory that would be made with a variable's name in its own.
func CheckForVariables(dir string) error {
	if !variable.MatchString(dir) {
		return nil
	}
	if _, err := os.Lstat(dir); !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return fmt.Errorf("the directory %s does not exist, and variables are not expanded: write ~/ for the home directory, or spell the path out", dir)
}

func absolute(dir, home string) (string, error) {
	first, rest, _ := strings.Cut(dir, "/")
	switch {
	case dir == "" || filepath.IsAbs(dir):
		return dir, nil
	case !filepath.IsAbs(home):
		return "", fmt.Errorf("%q is in the home directory, and HOME is not set: set it, or write an absolute path", dir)
	case first == "~":
		return filepath.Join(home, rest), nil
	case strings.HasPrefix(first, "~"):
		return "", fmt.Errorf("%q is not expanded: write ~/ for your own home directory, or an absolute path", first)
	default:
		return filepath.Join(home, dir), nil
	}
}
