// Package accounts looks up users and groups wherever nsswitch.conf(5) says, as in LDAP or SSSD.
// That takes the C library: without cgo, os/user reads only /etc/passwd and /etc/group.
//
// A lookup may wait for the network. One that fails is reported like an account that does not exist.
package accounts

import (
	"strings"
	"sync"
)

// account is a user, or a group, which has no primary group.
type account struct {
	name        string
	id, primary uint32
}

type database interface {
	userNamed(name string) (account, bool)
	user(id uint32) (account, bool)
	groupNamed(name string) (account, bool)
	group(id uint32) (account, bool)
	groupsOf(user account) []uint32
}

var system = sync.OnceValue(func() database {
	if library, err := loadLibrary(); err == nil {
		return library
	}
	return files{} // The static build.
})

// UserID returns the id of a user.
func UserID(name string) (id uint32, found bool) {
	return idOf(name, system().userNamed)
}

// UserName returns the name of a user.
func UserName(id uint32) (name string, found bool) {
	user, found := system().user(id)
	return user.name, found
}

// GroupID returns the id of a group.
func GroupID(name string) (id uint32, found bool) {
	return idOf(name, system().groupNamed)
}

// GroupName returns the name of a group.
func GroupName(id uint32) (name string, found bool) {
	group, found := system().group(id)
	return group.name, found
}

func idOf(name string, find func(string) (account, bool)) (uint32, bool) {
	if strings.Contains(name, "\x00") { // The C library would end the name there.
		return 0, false
	}
	a, found := find(name)
	return a.id, found
}

// GroupsOf returns the groups that a user gets at login, the primary one included.
func GroupsOf(uid uint32) []uint32 {
	user, found := system().user(uid)
	if !found {
		return nil
	}
	return system().groupsOf(user)
}
