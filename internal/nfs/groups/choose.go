// Package groups lets a user in more groups than AUTH_SYS carries (RFC 5531 appendix A) use them all.
//
// Each call takes along the groups of the objects that it concerns, where the user has them. An object's group is
// learned from replies, and asked for if it is not known. It may have changed since, so after a refusal it is asked
// for again, and the call is repeated once if that changes the choice. The outcome thus does not depend on what was
// remembered, and the layers above can keep rights by the identity that they passed. The choice depends on nothing
// but the user and those groups, so version 4 can go on sharing opens by identity.
//
// The calls of a user whose groups all fit pass straight through.
package groups

import (
	"fmt"
	"slices"

	"rdmafs/internal/nfs"
	"rdmafs/internal/rpc"
)

// Choose returns who with as many of its groups as fit, among them those of wanted that it has.
func Choose(who *nfs.Identity, wanted ...uint32) *nfs.Identity {
	if fits(who) {
		return who
	}
	chosen := fill(who, nil)
	if slices.ContainsFunc(wanted, func(group uint32) bool { return has(who, group) && !has(chosen, group) }) {
		return fill(who, wanted)
	}
	return chosen
}

func fits(who *nfs.Identity) bool { return len(who.Groups) <= rpc.MaxGroups }

func has(who *nfs.Identity, group uint32) bool {
	return group == who.GID || slices.Contains(who.Groups, group)
}

// fill spends no place on the primary group, which has one of its own.
func fill(who *nfs.Identity, first []uint32) *nfs.Identity {
	chosen := &nfs.Identity{UID: who.UID, GID: who.GID, Groups: make([]uint32, 0, rpc.MaxGroups)}
	for _, candidates := range [...][]uint32{first, who.Groups} {
		for _, group := range candidates {
			if len(chosen.Groups) < rpc.MaxGroups && !has(chosen, group) && has(who, group) {
				chosen.Groups = append(chosen.Groups, group)
			}
		}
	}
	return chosen
}

// Check explains the limit and the ways around it, if it leaves out any of who's groups.
func Check(who *nfs.Identity) error {
	if chosen := Choose(who); !slices.ContainsFunc(who.Groups, func(group uint32) bool { return !has(chosen, group) }) {
		return nil
	}
	return fmt.Errorf("user %d is in %d groups, and sec=sys carries only %d: a file's or directory's own group is always among them, "+
		"but one that only an ACL names may not be. If access is refused, have the server run rpc.mountd with --manage-gids, "+
		"use Kerberos (sec=krb5), or make that group the primary one with newgrp or sg before mounting", who.UID, len(who.Groups), rpc.MaxGroups)
}
