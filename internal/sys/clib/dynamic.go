//go:build !noverbs && (amd64 || arm64)

package clib

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// Resolve loads a library and stores the addresses of its functions. Its error ends with fix.
func Resolve[F ~uintptr](library string, scope Scope, fix string, functions map[string]*F) error {
	mode := purego.RTLD_NOW | purego.RTLD_LOCAL
	if scope == Global {
		mode = purego.RTLD_NOW | purego.RTLD_GLOBAL
	}
	handle, err := purego.Dlopen(library, mode)
	if err != nil {
		return fmt.Errorf("%w; %s", err, fix)
	}
	for name, f := range functions {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return fmt.Errorf("%w; %s", err, fix)
		}
		*f = F(address)
	}
	return nil
}

// Invoke calls a function. It does not allocate, and leaves it to the caller to keep the arguments' memory in place.
func Invoke[F ~uintptr](f F, args []uintptr) uintptr {
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return result
}
