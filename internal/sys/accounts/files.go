package accounts

import (
	"os/user"
	"strconv"
)

// files is the database of a build that cannot load the C library.
type files struct{}

func (files) userNamed(name string) (account, bool)  { return fromUser(user.Lookup(name)) }
func (files) user(id uint32) (account, bool)         { return fromUser(user.LookupId(format(id))) }
func (files) groupNamed(name string) (account, bool) { return fromGroup(user.LookupGroup(name)) }
func (files) group(id uint32) (account, bool)        { return fromGroup(user.LookupGroupId(format(id))) }

func (files) groupsOf(a account) (groups []uint32) {
	ids, _ := (&user.User{Username: a.name, Gid: format(a.primary)}).GroupIds() // A failure lists none.
	for _, text := range ids {
		if id, ok := parse(text); ok {
			groups = append(groups, id)
		}
	}
	return groups
}

func fromUser(u *user.User, err error) (account, bool) {
	if err != nil {
		return account{}, false
	}
	id, validID := parse(u.Uid)
	primary, validPrimary := parse(u.Gid)
	return account{name: u.Username, id: id, primary: primary}, validID && validPrimary
}

func fromGroup(g *user.Group, err error) (account, bool) {
	if err != nil {
		return account{}, false
	}
	id, valid := parse(g.Gid)
	return account{name: g.Name, id: id}, valid
}

func format(id uint32) string { return strconv.FormatUint(uint64(id), 10) }

func parse(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil
}
