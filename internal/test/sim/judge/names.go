package judge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"rdmafs/internal/test/sim/history"
	"rdmafs/internal/test/sim/server"
)

// The server's record says what each name stood for at each moment. An answer about a name must have been true at some
// moment of a window, which is the call itself or, where a cache may answer, reaches back as far as that may.

func isSilly(name string) bool { return strings.HasPrefix(name, ".nfs") }

func pathOf(change server.NameChange) history.Path {
	return history.Path{Dir: int(change.Dir - server.Top - 1), Name: change.Name}
}

func (j *judge) indexNames() {
	for _, change := range j.Names {
		if change.Dir != server.Top {
			j.names[pathOf(change)] = append(j.names[pathOf(change)], change)
		}
	}
}

// filesAt returns what a name stood for within a window, in order, with 0 for nothing.
func (j *judge) filesAt(path history.Path, within window) []server.FileID {
	files := []server.FileID{0}
	for _, change := range j.names[path] {
		if change.At.Before(within.from) {
			files[0] = change.File
		} else if !change.At.After(within.to) {
			files = append(files, change.File)
		}
	}
	return files
}

func (j *judge) stoodFor(path history.Path, file server.FileID, within window) bool {
	return slices.Contains(j.filesAt(path, within), file)
}

func (j *judge) lostAName(file server.FileID, by time.Time) bool {
	return slices.ContainsFunc(j.Names, func(n server.NameChange) bool { return n.Was == file && !n.At.After(by) })
}

func changesName(c *history.Call, path history.Path) bool {
	switch c.Kind {
	case history.Open:
		return c.Flags&syscall.O_CREAT != 0 && c.Path == path
	case history.Unlink:
		return c.Path == path
	case history.Link:
		return c.To == path
	case history.Rename:
		return c.Path == path || c.To == path
	}
	return false
}

// cachedWindow is that of a name that may come from a cache. A mount sees its own changes at once.
func (j *judge) cachedWindow(c *history.Call, path history.Path) window {
	w := j.freshWindow(c, path)
	w.from = w.from.Add(-j.Clients[c.Client].Staleness)
	for _, change := range j.names[path] {
		if change.By == c.Client && change.At.After(w.from) && change.At.Before(c.Start) && !slices.ContainsFunc(j.causes(change), func(own *history.Call) bool {
			return !own.Succeeded() || !own.End.Before(c.Start)
		}) {
			w.from = change.At.Add(1)
		}
	}
	return w
}

// freshWindow is that of a name that the server is asked about. A change by the same mount counts only once it has returned.
func (j *judge) freshWindow(c *history.Call, path history.Path) window {
	w := during(c)
	for _, own := range j.Calls {
		if own.Client == c.Client && own.Start.Before(w.from) && during(own).holds(c.Start) && changesName(own, path) {
			w.from = own.Start
		}
	}
	return w
}

func (j *judge) absenceWindow(c *history.Call) window {
	if j.Clients[c.Client].KeepsAbsent {
		return j.cachedWindow(c, c.Path)
	}
	return j.freshWindow(c, c.Path)
}

// nameWindow is that of the name by which a call found its file.
func (j *judge) nameWindow(c *history.Call) window {
	if c.Kind == history.Open && !j.Clients[c.Client].NoCloseToOpen {
		return j.freshWindow(c, c.Path)
	}
	w := j.cachedWindow(c, c.Path)
	if l := j.locks[c]; l != nil && l.file == c.File && c.Kind == history.Stat { // Or two could hold "the" lock.
		w.from = later(w.from, l.fresh)
	}
	return w
}

func (j *judge) checkNames(c *history.Call) {
	switch {
	case c.Through != nil:
	case c.Kind == history.List:
		j.checkListing(c)
	case c.Kind == history.Unlink:
		if len(j.filesAt(c.Path, during(c))) == 1 && !j.cannotTellWhoRemoved(c) {
			j.blame(c, "change not made", "the name did not change meanwhile")
		}
	case c.Kind == history.Rename:
		if !slices.ContainsFunc(j.filesAt(c.To, during(c)), func(f server.FileID) bool {
			return f != 0 && (j.stoodFor(c.Path, f, j.cachedWindow(c, c.Path)) || j.hasJustRenamed(c, f))
		}) {
			j.blame(c, "change not made", "the new name never stood for what the old one did")
		}
	case !j.stoodFor(c.Path, c.File, j.nameWindow(c)) && !j.hasJustRenamed(c, c.File):
		j.blame(c, "stale name", "the name stood only for %v", j.filesAt(c.Path, j.nameWindow(c)))
	case c.Kind == history.Link && !j.stoodFor(c.To, c.File, during(c)):
		j.blame(c, "change not made", "the new name never stood for the file")
	case c.Flags&syscall.O_EXCL != 0 && !slices.Contains(j.creators(c.File), c):
		j.blame(c, "not exclusive", "it did not make that file")
	}
}

// expiryLag is how long the daemon may take to have the kernel drop a name.
const expiryLag = 10 * time.Millisecond

// expiredAfter returns when the kernel has dropped a name that a rename left wrong. The daemon waits for the calls that are under way
// in its directory, and the kernel then for those that have taken the directory's lock meanwhile. An open cannot wait so long, since the daemon checks its name.
func (j *judge) expiredAfter(rename, c *history.Call) time.Time {
	at := rename.End.Add(expiryLag)
	if c.Kind == history.Open {
		return at
	}
	sent := j.endOfCallsIn(rename.To.Dir, c, at)
	return later(at, j.endOfCallsIn(rename.To.Dir, c, sent).Add(expiryLag))
}

// endOfCallsIn returns when those calls in a directory have ended that c's client had begun by a time. It leaves out c.
func (j *judge) endOfCallsIn(dir int, c *history.Call, begunBy time.Time) (end time.Time) {
	for _, other := range j.Calls {
		inDirectory := other.Path.Dir == dir || other.To.Dir == dir && changesName(other, other.To)
		if inDirectory && other != c && other.Client == c.Client && other.Through == nil && other.Start.Before(begunBy) {
			end = later(end, other.End)
		}
	}
	return end
}

// renamed is a question to hasJustRenamed.
type renamed struct {
	before *history.Call
	file   server.FileID
}

// hasJustRenamed is for a kernel that gives a rename's target to the file which it took the source for.
// The daemon can correct that only once the rename has returned.
func (j *judge) hasJustRenamed(c *history.Call, file server.FileID) bool {
	if known, asked := j.justRenamed[renamed{c, file}]; asked { // Or a chain of renames would take exponential time.
		return known
	}
	j.justRenamed[renamed{c, file}] = slices.ContainsFunc(j.Calls, func(own *history.Call) bool {
		return own.Kind == history.Rename && own.Client == c.Client && own.To == c.Path && own.Start.Before(c.End) && c.Start.Before(j.expiredAfter(own, c)) &&
			(j.stoodFor(own.Path, file, j.cachedWindow(own, own.Path)) || own.End.Before(c.End) && j.hasJustRenamed(own, file))
	})
	return j.justRenamed[renamed{c, file}]
}

// cannotTellWhoRemoved is for an unlink whose reply a restart may have lost. To version 3 any lost connection may have been one.
func (j *judge) cannotTellWhoRemoved(c *history.Call) bool {
	return slices.ContainsFunc(j.Restarts, during(c).holds) ||
		j.Clients[c.Client].Stateless && slices.ContainsFunc(j.Cuts, during(c).holds) &&
			(j.stoodFor(c.Path, 0, during(c)) || len(j.filesAt(c.Path, j.cachedWindow(c, c.Path))) > 1)
}

// hasRunTwice reports whether a change repeats, across a restart, the rename that had given its name to the file that it replaces.
func (j *judge) hasRunTwice(second server.NameChange) bool {
	return slices.ContainsFunc(j.names[pathOf(second)], func(first server.NameChange) bool {
		return first.By == second.By && first.File == second.Was && slices.ContainsFunc(j.Restarts, window{first.At, second.At}.holds) &&
			(isSilly(second.Name) || slices.ContainsFunc(j.causes(first), func(c *history.Call) bool { return slices.Contains(j.causes(second), c) }))
	})
}

// missedOwnRemoval is true of an unlink that has itself made the only change to its name. It must not then call the name absent.
func (j *judge) missedOwnRemoval(c *history.Call) bool {
	if c.Kind != history.Unlink || len(j.filesAt(c.Path, j.absenceWindow(c))) != 2 {
		return false
	}
	return slices.ContainsFunc(j.names[c.Path], func(change server.NameChange) bool {
		return change.File == 0 && slices.Equal(j.causes(change), []*history.Call{c})
	})
}

func (j *judge) checkListing(c *history.Call) {
	for path, changes := range j.names {
		if path.Dir != c.Path.Dir {
			continue
		}
		w := j.freshWindow(c, path)
		if j.Clients[c.Client].NoCloseToOpen {
			w = j.cachedWindow(c, path)
		}
		files, listed := j.filesAt(path, w), slices.Contains(c.Names, path.Name)
		switch {
		case isSilly(path.Name) && changes[0].By == c.Client:
			if listed {
				j.blame(c, "silly name listed", "%s is this mount's own", path.Name)
			}
		case listed && slices.Max(files) == 0:
			j.blame(c, "stale listing", "%s was not there", path.Name)
		case !listed && slices.Min(files) != 0 && !isSilly(path.Name):
			j.blame(c, "stale listing", "%s was there throughout", path.Name)
		}
	}
}

// causes returns the calls that could have made a change. That of a killed one comes before its client's next change to the name.
func (j *judge) causes(change server.NameChange) (calls []*history.Call) {
	path := pathOf(change)
	for _, c := range j.Calls {
		if c.Client != change.By || c.Start.After(change.At) || !changesName(c, path) {
			continue
		}
		if c.End.IsZero() || !c.End.Before(change.At) {
			calls = append(calls, c)
		} else if c.Killed && !slices.ContainsFunc(j.Calls, func(next *history.Call) bool {
			return next.Client == c.Client && next.Start.After(c.End) && next.Succeeded() && next.End.Before(change.At) && next.Kind == history.Unlink && next.Path == path
		}) {
			calls = append(calls, c)
		}
	}
	return calls
}

// creators returns the opens that could have made a file.
func (j *judge) creators(file server.FileID) []*history.Call {
	birth := j.Names[slices.IndexFunc(j.Names, func(n server.NameChange) bool { return n.File == file })]
	return slices.DeleteFunc(j.causes(birth), func(c *history.Call) bool {
		// After a restart neither version can find its first file again, if another client has renamed that.
		ranOnce := !slices.ContainsFunc(j.Restarts, during(c).holds) && !j.isDropped(file, c.End)
		return c.Kind != history.Open || ranOnce && (errors.Is(c.Err, syscall.EEXIST) || c.Succeeded() && c.File != file)
	})
}

// checkNameChanges holds each change on the server against what programs asked for.
func (j *judge) checkNameChanges() {
	for _, change := range j.Names {
		if change.Dir == server.Top || isSilly(change.Name) {
			continue
		}
		path := pathOf(change)
		asked := slices.ContainsFunc(j.causes(change), func(c *history.Call) bool {
			removes := c.Kind == history.Unlink || c.Kind == history.Rename && c.Path == path
			return removes == (change.File == 0)
		})
		if !asked {
			detail := fmt.Sprintf("at %s client %d made %v stand for file %d in place of %d", change.At.Format(TimeFormat), change.By, path, change.File, change.Was)
			j.violations = append(j.violations, Violation{Rule: "change not asked for", Detail: detail, File: change.Was, Path: path, At: change.At})
		}
	}
}

// TimeFormat shows the time within a run.
const TimeFormat = "04:05.000000"
