package mount

import (
	"testing"

	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
)

func TestCallsOfCommonOperations(t *testing.T) {
	fscases.PinCalls(t, rig.Serve(t).Export, fscases.Version3Cost)
}
