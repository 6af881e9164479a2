// Package control is the socket through which commands talk to the daemon of a
// mount. It lies in a directory that only the mount's owner and root can enter.
package control

import (
	"path/filepath"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/stats"
)

// verb is what a client asks for. Each connection carries one, as a line of JSON.
type verb string

const (
	// report is answered with a stats.Report.
	report verb = "report"
	// profile is followed by a ProfileRequest, and answered with a profileAnswer.
	profile verb = "profile"
	// The others are answered with Progress until it is Done.
	flush   verb = "flush"
	await   verb = "await"
	abandon verb = "abandon"
	// leave and evict end a mount that the client cannot detach. evict does not wait for the server.
	leave verb = "leave"
	evict verb = "evict"
	// remount is followed by a list of options, on a line of its own.
	remount verb = "remount"
)

// Progress is how far the daemon is with writing what it holds.
type Progress struct {
	PID       int    `json:"pid"`
	Unwritten int64  `json:"unwritten"`
	Stalled   string `json:"stalled,omitempty"`
	Done      bool   `json:"done"`
	Error     string `json:"error,omitempty"`
	// Stays says that the process may outlast the mount.
	Stays bool `json:"stays,omitempty"`
}

// Daemon is the mount that a socket speaks for.
type Daemon interface {
	Report() *stats.Report
	// Flush starts writing, and returns a channel that is closed when all that was
	// written so far is safe, and the server has been told of the files that have been closed.
	Flush() <-chan struct{}
	// Abandon unmounts without waiting for the server.
	Abandon()
	// Leave ends the mount for someone outside its namespace. With force it does not wait for the server.
	Leave(force bool)
	// Remount changes the options that can change, or none if it returns an error.
	Remount(options string) error
	// Finished is closed when the mount is gone and its data is safe or lost. Outcome then says which.
	Finished() <-chan struct{}
	Outcome() error
	// SharesProcess reports whether the process serves other mounts too.
	SharesProcess() bool
}

// A socket is named for its mount's device, or at random after handedPrefix if the daemon was given only a descriptor.
const (
	socketSuffix = ".sock"
	handedPrefix = "fd-"
)

func socketPath(dir string, mount mounts.Mount) string {
	return filepath.Join(dir, mount.Device+socketSuffix)
}
