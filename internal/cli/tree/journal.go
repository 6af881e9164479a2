package tree

import "sync/atomic"

// Verb is a kind of change, as -v names it.
type Verb string

// Linked is the copy of a further name of one file. Updated is a change of attributes alone.
const (
	Copied  Verb = "copy"
	Linked  Verb = "link"
	Made    Verb = "mkdir"
	Updated Verb = "update"
	Renamed Verb = "rename"
	Removed Verb = "remove"
)

// Journal follows what a command does.
type Journal struct {
	// DryRun has every change reported and counted, and none made.
	DryRun bool
	// Tell, if not nil, is given each change with its path, or with its source and its destination. It is called from many goroutines.
	Tell func(verb Verb, paths []string)
	// Files and Bytes count what has been copied or renamed, and Removals the names that have been removed.
	Files, Bytes, Removals atomic.Int64
}

func (j *Journal) isDryRun() bool { return j != nil && j.DryRun }

// record asks for the paths only if somebody is told of them. It does nothing on a nil journal.
func (j *Journal) record(verb Verb, paths func() []string) {
	if j == nil {
		return
	}
	switch verb {
	case Copied, Linked, Renamed:
		j.Files.Add(1)
	case Removed:
		j.Removals.Add(1)
	}
	if j.Tell != nil {
		j.Tell(verb, paths())
	}
}
