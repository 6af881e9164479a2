// Package rdmafs says which release this is. The Go API is in the packages below it.
package rdmafs

import (
	_ "embed"
	"strings"
)

// The file is in the Python package's directory because older releases of pip build from a copy of that alone.
//
//go:embed python/VERSION
var version string

// Version returns the number of the release, such as "1.1.0".
func Version() string { return strings.TrimSpace(version) }
