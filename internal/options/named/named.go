// Package named finds the exports that NAME: stands for. Each is a file NAME.conf, the user's own or else the site's.
package named

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"rdmafs/internal/options"
)

const (
	siteDir = "/etc/rdmafs"
	suffix  = ".conf"
	// maxFileSize is far more than three lines and their comments need.
	maxFileSize = 64 << 10
)

// ErrUnknown is wrapped by the error for a name that has no file.
var ErrUnknown = errors.New("no export is named")

// Export is what a file says. Its source is well formed, and so is each of its options.
type Export struct {
	Name, File      string
	Source, Options string
	// Dir is absolute, or empty if the file has none.
	Dir string
}

// SourceOf returns the source of a directory below the export's.
func (e *Export) SourceOf(relative string) string {
	if relative == "" {
		return e.Source
	}
	source, _ := options.ParseSource(e.Source) // It was checked when it was read.
	source.Path = path.Join(source.Path, relative)
	if source.Port == 0 {
		return source.String()
	}
	return (&url.URL{Scheme: "nfs", Host: net.JoinHostPort(source.Host, fmt.Sprint(source.Port)), Path: source.Path}).String()
}

// Split takes NAME: or NAME:relative/path apart. With a slash after the colon, the name is a host's.
func Split(operand string) (name, relative string, ok bool) {
	name, relative, ok = strings.Cut(operand, ":")
	if !ok || !isName(name) || strings.HasPrefix(relative, "/") {
		return "", "", false
	}
	return name, relative, true
}

// IsPath reports whether an operand has the form NAME: or NAME:relative/path.
func IsPath(operand string) bool {
	_, _, ok := Split(operand)
	return ok
}

func isName(name string) bool {
	return name != "" && !strings.ContainsAny(name, "/:[") && !strings.ContainsFunc(name, unicode.IsControl)
}

// directories returns where the files are looked for, in order.
func directories() []string {
	// The XDG Base Directory Specification has a relative path ignored, where os.UserConfigDir fails.
	for _, config := range []string{os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config")} {
		if filepath.IsAbs(config) {
			return []string{filepath.Join(config, "rdmafs"), siteDir}
		}
	}
	return []string{siteDir}
}

// Names lists the names that have a file, in order.
func Names() []string { return namesIn(directories()) }

func namesIn(dirs []string) (names []string) {
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // Find reports a directory that cannot be read.
		for _, entry := range entries {
			if name, found := strings.CutSuffix(entry.Name(), suffix); found && isName(name) && !entry.IsDir() {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Exists reports whether a name has a file, be it a good one or not.
func Exists(name string) bool { return slices.Contains(Names(), name) }

// Find reads a name's file.
func Find(name string) (*Export, error) { return findIn(directories(), name) }

// FindFor is Find on behalf of another process, whose directory for configuration may differ from ours.
func FindFor(config, name string) (*Export, error) {
	return findIn([]string{filepath.Join(config, "rdmafs"), siteDir}, name)
}

func findIn(dirs []string, name string) (*Export, error) {
	if !isName(name) {
		return nil, fmt.Errorf("%w %q: a name has no slash, colon or bracket", ErrUnknown, name)
	}
	for _, dir := range dirs {
		file := filepath.Join(dir, name+suffix)
		// A link that leads nowhere is reported, because the site's export of that name may be another one.
		if _, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		}
		data, err := readSmallFile(file)
		if err != nil {
			return nil, err
		}
		home, _ := os.UserHomeDir() // Only a relative path needs it.
		export := &Export{Name: name, File: file}
		if err := export.parse(data, home); err != nil {
			return nil, err
		}
		return export, nil
	}
	absence := fmt.Errorf("%w %q: there is no %s in %s", ErrUnknown, name, name+suffix, strings.Join(dirs, " or "))
	if nearest := options.Nearest(name, namesIn(dirs)); nearest != "" {
		return nil, fmt.Errorf("%w (did you mean %q?)", absence, nearest+":")
	}
	return nil, absence
}

func readSmallFile(name string) ([]byte, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // Opening a pipe would wait for its writer.
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && (!info.Mode().IsRegular() || info.Size() > maxFileSize) {
		return nil, fmt.Errorf("%s is not a short text file: it should have the lines SOURCE=, DIR= and OPTIONS=", name)
	}
	return io.ReadAll(io.LimitReader(file, maxFileSize))
}

// Explain adds a hint to the failure to reach a host, if an export has that name and may have been meant.
func Explain(source options.Source, err error) error {
	if err != nil && Exists(source.Host) {
		return fmt.Errorf("%w; for the named export, write %q, with no slash after the colon", err, source.Host+":"+source.Path[1:])
	}
	return err
}
