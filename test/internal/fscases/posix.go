package fscases

import (
	"maps"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest" //nolint:depguard // Only tests import this package.

	"rdmafs/internal/test/rig"
)

// posixNeeds lists the cases of go-fuse's suite that only version 4.2 can pass.
var posixNeeds = map[string]Feature{"Fallocate": Extras, "FallocateKeepSize": Extras, "XAttr": Xattrs, "XAttrLarge": Xattrs}

// RunPOSIX runs go-fuse's suite. A case that skips itself has found something missing, and fails.
func RunPOSIX(t *testing.T, export rig.Export, features Feature) {
	var cases []testCase
	for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
		if name == "FcntlFlockLocksFile" { // It wants a process to conflict with its own lock, which POSIX forbids.
			continue
		}
		cases = append(cases, testCase{name, posixNeeds[name], func(p pair) {
			defer func() {
				if p.Skipped() {
					p.Fail()
				}
			}()
			posixtest.All[name](p.T, p.a(""))
		}})
	}
	run(t, export, features, cases)
}
