package userns

import (
	"fmt"
	"os"
	"slices"
	"sync"

	"rdmafs/internal/sys/accounts"
)

// groupView is what a namespace can know of real groups. The kernel shows each group that is not mapped as one
// overflow id. It does keep a process's groups in the order of their real ids, and that is all that it gives away.
type groupView struct {
	ids      Map
	overflow uint32
	// listed returns the groups that the account database has for this process's user.
	listed func() []uint32
}

var ownGroups = sync.OnceValue(func() groupView {
	view := groupView{ids: Groups(), overflow: 65534, listed: sync.OnceValue(func() []uint32 { return accounts.GroupsOf(RealUID()) })}
	text, _ := os.ReadFile("/proc/sys/kernel/overflowgid")
	_, _ = fmt.Sscan(string(text), &view.overflow) // Failing that, the kernel's default stays.
	return view
})

// outside returns the real ids of a process's supplementary groups. If it is our own user's, the
// listed groups stand in for those that are not mapped, provided that it can be holding them all.
func (v groupView) outside(inside []uint32, primary uint32, own bool) []uint32 {
	var known []uint32
	unmapped := []int{0} // How many lie below each of known, and above the last.
	for _, group := range inside {
		if id, mapped := v.translate(group); mapped {
			known, unmapped = append(known, id), append(unmapped, 0)
		} else {
			unmapped[len(known)]++
		}
	}
	if !own || len(known) == len(inside) {
		return known
	}
	all := slices.Clone(known)
	for _, group := range v.listed() {
		if group == primary || slices.Contains(all, group) {
			continue
		}
		place, _ := slices.BinarySearch(known, group)
		if unmapped[place]--; unmapped[place] < 0 {
			return known
		}
		all = append(all, group)
	}
	return all
}

// translate does not believe the overflow id, which a container often maps, unless no id can overflow.
func (v groupView) translate(group uint32) (outside uint32, mapped bool) {
	if group == v.overflow && !slices.Equal(v.ids, Map{{Count: allIDs}}) {
		return 0, false
	}
	return v.ids.Outside(group)
}
