package userns

import (
	"encoding/json"
	"os"
	"sync"

	"rdmafs/internal/rpc"
)

// carriedVariable holds a carriedIdentity. It stays in a job's environment, for the rdmafs commands that the job runs.
const carriedVariable = "RDMAFS_REAL_IDS"

// carriedIdentity is who made a namespace with one user and one group. From inside, the kernel
// hides the other groups, and the maps lead only as far as the next namespace out.
type carriedIdentity struct {
	Namespace string
	rpc.Identity
}

func namespace() string {
	name, _ := os.Readlink("/proc/self/ns/user")
	return name
}

// Carry records who made this process's namespace, for it and its descendants.
// It must come before any other use of this package.
func Carry(maker *rpc.Identity) error {
	text, err := json.Marshal(carriedIdentity{namespace(), *maker})
	if err != nil {
		return err
	}
	return os.Setenv(carriedVariable, string(text))
}

// Carried reports whether Carry has been called in this namespace.
func Carried() bool { return carried() != nil }

var carried = sync.OnceValue(func() *rpc.Identity {
	var found carriedIdentity
	if json.Unmarshal([]byte(os.Getenv(carriedVariable)), &found) != nil || found.Namespace != namespace() {
		return nil
	}
	return &found.Identity
})

// leadingTo corrects the map of a namespace that an identity was carried into.
func (m Map) leadingTo(id func(*rpc.Identity) uint32) Map {
	if len(m) == 1 && m[0].Count == 1 && Carried() {
		m[0].Outside = id(carried())
	}
	return m
}
