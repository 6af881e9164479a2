package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"rdmafs/internal/daemon"
)

// stamp is what packaging/describe prints. The Makefile sets it.
var stamp string

func init() { daemon.Build = thisBuild().String() }

// build says which source this program came from. Without git or the Makefile, the commit is "unknown".
type build struct {
	version, commit string
	time            time.Time
}

func thisBuild() build {
	b := build{version: "0.0.0", commit: "unknown", time: time.Now()}
	var seconds int64
	if _, err := fmt.Sscan(stamp, &b.version, &b.commit, &seconds); err == nil {
		b.time = time.Unix(seconds, 0)
	} else if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.commit = fmt.Sprintf("%.12s", setting.Value)
			} else if setting.Key == "vcs.modified" && setting.Value == "true" {
				b.commit += "-dirty"
			}
		}
	}
	return b
}

func (b build) String() string {
	return fmt.Sprintf("rdmafs %s (commit %s, %s, %s/%s)", b.version, b.commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
