package control

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"rdmafs/internal/mounts"
	"rdmafs/internal/process"
	"rdmafs/internal/rundir"
	"rdmafs/internal/stats"
)

// listTimeout is how long one stopped daemon, or one stuck filesystem, may hold up the list.
const listTimeout = 2 * time.Second

// Kind says who can see a mount, and so how it is reached.
type Kind string

// The kinds.
const (
	// Ordinary is in this process's mount table.
	Ordinary Kind = "ordinary"
	// Private is not: it is in another namespace, or has been detached.
	Private Kind = "private"
	// Handed was made by another program, which gave the daemon its descriptor.
	Handed Kind = "fd"
)

// Entry is one of this user's mounts.
type Entry struct {
	mounts.Mount
	ID   string
	Kind Kind
	// PID is 0 if the daemon has died, or is in a PID namespace that is out of sight.
	PID  int
	Dead bool
	// Report is nil unless the daemon has answered.
	Report *stats.Report
}

// List returns this user's mounts in every namespace: those of the daemons that listen, and the dead ones in this mount table.
func List() []Entry {
	here, _ := mounts.All()
	entries := gather(sockets(), 2*listTimeout, func(s socketFile) []Entry { return s.describe(here) })
	for _, mount := range here {
		listed := slices.ContainsFunc(entries, func(e Entry) bool { return e.Device == mount.Device })
		if !listed && mount.Owner == uint32(os.Geteuid()) {
			entries = append(entries, Entry{Mount: mount, ID: idOf(mount.Device, mount.Source), Kind: Ordinary, Dead: mount.Dead()})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Dir, b.Dir), cmp.Compare(a.PID, b.PID)) })
	return entries
}

// socketFile is where a daemon listens, or once did.
type socketFile struct{ path, id string }

const idBytes = 4

func idOf(marks ...any) string {
	sum := sha256.Sum256(fmt.Append(nil, marks...))
	return fmt.Sprintf("%x", sum[:idBytes])
}

// sockets looks through every view of the tree, because a job or a container may have a /tmp of its own.
func sockets() []socketFile {
	found := gather(process.Views(), listTimeout, func(view string) (found []socketFile) {
		for _, dir := range rundir.Below(view + "/root") {
			paths, _ := filepath.Glob(filepath.Join(dir, "*"+socketSuffix))
			for _, path := range paths {
				// The id needs no word from the daemon, and unlike a device number or a PID it never passes to a later mount.
				if info, err := os.Lstat(path); err == nil {
					id := idOf(info.Name(), info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano())
					found = append(found, socketFile{strings.TrimPrefix(path, "/proc/self/root"), id})
				}
			}
		}
		return found
	})
	// The shortest path is this process's own, which does not end with another process.
	slices.SortFunc(found, func(a, b socketFile) int { return cmp.Or(cmp.Compare(a.id, b.id), len(a.path)-len(b.path)) })
	return slices.CompactFunc(found, func(a, b socketFile) bool { return a.id == b.id })
}

// describe returns the socket's mount, or nothing if no daemon listens.
func (s socketFile) describe(here []mounts.Mount) []Entry {
	e := Entry{ID: s.id, Kind: Private, Mount: mounts.Mount{Socket: s.path, Owner: uint32(os.Geteuid())}}
	answer, err := ask(e.Mount, report)
	if err != nil {
		return nil
	}
	defer answer.Close()
	answer.timeout, e.PID = listTimeout, answer.pid
	if name := filepath.Base(s.path); strings.HasPrefix(name, handedPrefix) {
		e.Kind = Handed
	} else {
		e.Device = strings.TrimSuffix(name, socketSuffix)
	}
	if e.Report, err = answer.report(); err == nil {
		e.Dir, e.Source, e.Device = e.Report.MountPoint, e.Report.Source, cmp.Or(e.Device, e.Report.Device)
	} else {
		e.Dir, e.Source = mounts.SeenBy(e.PID, e.Device)
	}
	for _, mount := range here {
		if e.Kind != Handed && mount.Device == e.Device && (e.Kind == Private || mount.Dir == e.Dir) {
			mount.Socket = s.path
			e.Mount, e.Kind = mount, Ordinary
		}
	}
	return []Entry{e}
}

// gather works on all the items at once, and returns what has come of it within the limit.
func gather[T, R any](items []T, limit time.Duration, work func(T) []R) (all []R) {
	results, late := make(chan []R, len(items)), time.After(limit)
	for _, item := range items {
		go func() { results <- work(item) }()
	}
	for range items {
		select {
		case some := <-results:
			all = append(all, some...)
		case <-late:
			return all
		}
	}
	return all
}
