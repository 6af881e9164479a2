package pnfs

import (
	"testing"
	"time"
)

// SetPatience must come before the test's clients.
func SetPatience(t *testing.T, limit time.Duration) {
	usual := patience
	patience = limit
	t.Cleanup(func() { patience = usual })
}
