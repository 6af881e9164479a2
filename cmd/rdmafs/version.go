package main

import (
	"fmt"
	"runtime"
	"time"

	"rdmafs"
	"rdmafs/internal/daemon"
	"rdmafs/internal/origin"
)

func init() { daemon.Build = thisBuild().String() }

// build says which source this program came from.
type build struct {
	version, commit string
	time            time.Time
}

func thisBuild() build {
	commit, made := origin.Commit()
	return build{rdmafs.Version(), commit, made}
}

func (b build) String() string {
	return fmt.Sprintf("rdmafs %s (commit %s, %s, %s/%s)", b.version, b.commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
