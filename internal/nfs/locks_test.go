package nfs_test

import (
	"errors"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// mayContend matches the code that unlocks a connection's lock, or the slot table's.
var mayContend = regexp.MustCompile(`^rdmafs/(internal/rpc\.\(\*deadlines\)|internal/rpc/tcp\.|rpcrdma\.|internal/rdma/iwarp\.|internal/nfs/v4/session\.\(\*channel\))`)

// contentions counts the waits so far for each of our mutexes, by the function that unlocked it.
func contentions() map[string]int64 {
	records, counts := make([]runtime.BlockProfileRecord, 4096), map[string]int64{}
	n, _ := runtime.MutexProfile(records)
	for _, record := range records[:n] {
		frames := runtime.CallersFrames(record.Stack())
		unlock, _ := frames.Next()
		if user, _ := frames.Next(); strings.HasPrefix(unlock.Function, "sync.") && strings.HasPrefix(user.Function, "rdmafs/") {
			counts[user.Function] += record.Count
		}
	}
	return counts
}

func TestCallsOnDifferentFilesShareOnlyAConnectionAndTheSlots(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			all := callers(t, version, "instant", 64, 4096)
			for _, c := range all { // A file's first I/O looks up its stateids.
				must(t, errors.Join(c.read(), c.write()))
			}
			before := contentions()
			defer runtime.SetMutexProfileFraction(runtime.SetMutexProfileFraction(1))
			var running sync.WaitGroup
			for _, c := range all {
				running.Go(func() {
					for range 200 {
						if err := errors.Join(c.read(), c.write(), c.getAttr()); err != nil {
							t.Error(err)
							return
						}
					}
				})
			}
			running.Wait()
			for user, count := range contentions() {
				if count > before[user] && !mayContend.MatchString(user) {
					t.Errorf("%d waits for a lock of %s", count-before[user], user)
				}
			}
		})
	}
}
