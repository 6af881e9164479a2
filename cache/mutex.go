package cache

import "sync"

// A request that panics fails alone, so a mutex is always given back by defer.

// locked runs work under mu.
func locked(mu *sync.Mutex, work func()) {
	mu.Lock()
	defer mu.Unlock()
	work()
}

// unlocked runs work without mu, which the caller holds before and after.
func unlocked(mu *sync.Mutex, work func()) {
	mu.Unlock()
	defer mu.Lock()
	work()
}
