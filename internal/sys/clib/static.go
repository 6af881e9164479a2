//go:build noverbs || !(amd64 || arm64)

package clib

import "fmt"

// Resolve always fails in this build.
func Resolve[F ~uintptr](library string, _ Scope, _ string, _ map[string]*F) error {
	return fmt.Errorf("this build cannot load %s; use an amd64 or arm64 build without the noverbs tag", library)
}

// Invoke has nothing to call in this build.
func Invoke[F ~uintptr](F, []uintptr) uintptr { panic("clib: called although no library was loaded") }
