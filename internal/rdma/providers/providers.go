// Package providers lists the RDMA providers. Listing one loads nothing.
package providers

import (
	"fmt"
	"strings"

	"rdmafs/internal/rdma"
	"rdmafs/internal/rdma/iwarp"
	"rdmafs/internal/rdma/verbs"
)

// All returns every provider, in order of preference.
func All() []rdma.Provider { return []rdma.Provider{verbs.Provider{}, iwarp.Provider{}} }

// Names returns the names of All.
func Names() []string {
	var names []string
	for _, provider := range All() {
		names = append(names, provider.Name())
	}
	return names
}

// Devices names the machine's RDMA devices.
func Devices() []string { return verbs.DeviceNames() }

// ByName returns the provider that the provider= option calls name.
func ByName(name string) (rdma.Provider, error) {
	for _, provider := range All() {
		if provider.Name() == name {
			return provider, nil
		}
	}
	return nil, fmt.Errorf("unknown RDMA provider %q; use %s", name, strings.Join(Names(), " or "))
}
