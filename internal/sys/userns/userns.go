// Package userns translates between the ids of this process's user namespace and those
// of the namespace around it, which are the ones that a server knows.
package userns

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"rdmafs/internal/rpc"
)

// Map is a uid_map or a gid_map of user_namespaces(7).
type Map []Range

// allIDs is how many ids the initial namespace maps.
const allIDs = 1<<32 - 1

// Range is one line of a Map.
type Range struct{ Inside, Outside, Count uint32 }

// Users and Groups return this process's maps.
var (
	Users = sync.OnceValue(func() Map {
		return load("/proc/self/uid_map").leadingTo(func(maker *rpc.Identity) uint32 { return maker.UID })
	})
	Groups = sync.OnceValue(func() Map {
		return load("/proc/self/gid_map").leadingTo(func(maker *rpc.Identity) uint32 { return maker.GID })
	})
)

func load(path string) Map {
	text, err := os.ReadFile(path)
	if err != nil {
		return Map{{Count: allIDs}} // A kernel without user namespaces.
	}
	return parse(string(text))
}

func parse(text string) (m Map) {
	for line := range strings.Lines(text) {
		var r Range
		if _, err := fmt.Sscan(line, &r.Inside, &r.Outside, &r.Count); err == nil {
			m = append(m, r)
		}
	}
	return m
}

// Complete reports whether the namespace has every id, as the first one does.
func (m Map) Complete() bool { return len(m) == 1 && m[0].Count == 1<<32-1 }

// Outside returns the real id for one of this namespace. An id that is not mapped is returned as it is.
func (m Map) Outside(id uint32) (outside uint32, mapped bool) {
	for _, r := range m {
		if id >= r.Inside && id-r.Inside < r.Count {
			return r.Outside + (id - r.Inside), true
		}
	}
	return id, false
}

// Inside returns this namespace's id for a real one, or unmapped if it has none.
func (m Map) Inside(outside, unmapped uint32) uint32 {
	for _, r := range m {
		if outside >= r.Outside && outside-r.Outside < r.Count {
			return r.Inside + (outside - r.Outside)
		}
	}
	return unmapped
}

// RealUID returns who this process is outside its namespace.
func RealUID() uint32 {
	uid, _ := Users().Outside(uint32(os.Geteuid()))
	return uid
}

// Self returns the real identity of this process.
func Self() *rpc.Identity { return Real(*rpc.ProcessIdentity()) }

// Real returns the identity outside the namespace of one inside it.
func Real(inside rpc.Identity) *rpc.Identity {
	who := &rpc.Identity{}
	who.UID, _ = Users().Outside(inside.UID)
	who.GID, _ = Groups().Outside(inside.GID)
	if maker := carried(); maker != nil && who.UID == maker.UID {
		who.Groups = maker.Groups // Nobody can change groups in such a namespace.
	} else {
		who.Groups = ownGroups().outside(inside.Groups, who.GID, who.UID == RealUID())
	}
	return who
}
