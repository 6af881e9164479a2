package control

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"rdmafs/internal/daemon/mounts"
)

// Find returns the mount that has an id, or is on a directory. One in this mount table comes before those out of sight.
func Find(idOrDir string) (Entry, error) {
	return find(idOrDir, mounts.Find, func(dir, path string) bool { return dir == path })
}

// Holding is Find for any path in a mount.
func Holding(idOrPath string) (Entry, error) {
	return find(idOrPath, mounts.Holding, func(dir, path string) bool { return dir != "" && strings.HasPrefix(path+"/", dir+"/") })
}

func find(name string, inTable func(string) (mounts.Mount, error), holds func(dir, path string) bool) (Entry, error) {
	if id, err := hex.DecodeString(name); err == nil && len(id) == idBytes {
		if found := matching(List(), func(e Entry) bool { return e.ID == name }); len(found) > 0 {
			return found[0], nil
		} else if _, err := mounts.Canonical(name); err != nil {
			return Entry{}, fmt.Errorf("no mount has the id %s: `rdmafs list` shows yours", name)
		}
	}
	mount, failure := inTable(name)
	if failure == nil {
		return withSocket(mount), nil
	}
	all, path := List(), mounts.Resolve(name)
	// A mount that another program made has a type of that program's choosing, so only its device tells.
	dir, device := mounts.DeviceAt(path)
	found := matching(all, func(e Entry) bool { return e.Kind == Handed && e.Device == device && holds(dir, path) })
	if len(found) > 0 {
		found[0].Dir = dir
		return found[0], nil
	}
	found = matching(all, func(e Entry) bool { return e.Kind != Ordinary && holds(e.Dir, path) })
	if len(found) == 0 {
		return Entry{}, failure
	}
	innermost := found[len(found)-1].Dir // The list is sorted.
	if found = matching(found, func(e Entry) bool { return e.Dir == innermost }); len(found) == 1 {
		return found[0], nil
	}
	var ids []string
	for _, e := range found {
		ids = append(ids, e.ID)
	}
	return Entry{}, fmt.Errorf("%d mounts are on %s, each in its own namespace: give one of the ids %s, which `rdmafs list` describes",
		len(found), innermost, strings.Join(ids, ", "))
}

func matching(all []Entry, wanted func(Entry) bool) []Entry {
	return slices.DeleteFunc(slices.Clone(all), func(e Entry) bool { return !wanted(e) })
}

// withSocket searches for the daemon of a mount in this table only if it does not listen in the usual place.
func withSocket(mount mounts.Mount) Entry {
	if conn, err := dial(mount); err == nil {
		_ = conn.Close()
	} else if found := matching(List(), func(e Entry) bool { return e.Device == mount.Device }); len(found) > 0 {
		mount.Socket = found[0].Socket
	}
	return Entry{Mount: mount, Kind: Ordinary}
}
