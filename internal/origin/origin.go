// Package origin says which commit the program was built from, however it was built.
package origin

import (
	_ "embed"
	"fmt"
	"runtime/debug"
	"time"
)

// Each of these is a commit and its time in Unix seconds, unless it has not been filled in.
var (
	// stamp is set by packaging/compile.
	stamp string
	// archived is filled in by `make dist` and by `git archive`.
	//
	//go:embed commit
	archived string
)

// Commit returns the commit's short name and its time. For a copy of the tree without git, they are "unknown" and now.
func Commit() (name string, made time.Time) {
	for _, text := range []string{stamp, archived} {
		var seconds int64
		if _, err := fmt.Sscan(text, &name, &seconds); err == nil {
			return name, time.Unix(seconds, 0)
		}
	}
	recorded := map[string]string{}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			recorded[setting.Key] = setting.Value
		}
	}
	made, err := time.Parse(time.RFC3339, recorded["vcs.time"])
	if err != nil {
		return "unknown", time.Now()
	}
	name = fmt.Sprintf("%.12s", recorded["vcs.revision"])
	if recorded["vcs.modified"] == "true" {
		name += "-dirty"
	}
	return name, made
}
