// Package invariant has a mutex that checks what it guards each time that it is unlocked.
package invariant

import (
	"fmt"
	"sync"
)

// Enabled is true under the race detector, and in the tests that set it.
var Enabled = raceDetector

// Checker is the state that a Mutex guards.
type Checker interface {
	// CheckLocked calls Require for each invariant.
	CheckLocked()
}

// Mutex is always unlocked by defer, as a request that panics must fail alone.
type Mutex struct {
	sync.Mutex
	Guards Checker
}

// Unlock checks the state and unlocks.
func (m *Mutex) Unlock() {
	defer m.Mutex.Unlock()
	if Enabled {
		m.Guards.CheckLocked()
	}
}

// Require panics unless an invariant holds.
func Require(holds bool, invariant string) {
	if !holds {
		panic(fmt.Sprint("broken invariant: ", invariant))
	}
}
