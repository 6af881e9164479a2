// Package memory says how much memory this process may use, under its cgroup and its resource limits, and shares that out.
package memory

import (
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"
)

// Each use may take one part in so many of Room. A cgroup holds the job as well, so they leave some over.
const (
	// BufferShare covers the cache and the reads in progress.
	BufferShare = 3
	CacheShare  = 4
	HeapShare   = 4
	// BacklogShare is the part of the heap that holds the writes which wait for the cache.
	BacklogShare = 8
)

// cgroupLifetime is how long the cgroup's limit is remembered. A scheduler may move a process or change that.
const cgroupLifetime = time.Second

// Room returns how many bytes the process may take, beyond what it started with.
func Room() int64 { return min(fixedRoom(), cgroupLimit()) }

// otherMounts counts the mounts of a job beside any one of them.
var otherMounts atomic.Int64

// DivideAmong says how many mounts a job has. It comes before any of them is made.
func DivideAmong(mounts int) { otherMounts.Store(int64(max(mounts, 1) - 1)) }

// RoomForMount is one mount's part of Room, for what each mount has of its own.
func RoomForMount() int64 { return Room() / (otherMounts.Load() + 1) }

var fixedRoom = sync.OnceValue(func() int64 {
	room := int64(math.MaxInt64)
	var machine unix.Sysinfo_t
	if unix.Sysinfo(&machine) == nil {
		room = int64(machine.Totalram) * int64(machine.Unit)
	}
	var size, data, other int64
	statm, _ := os.ReadFile("/proc/self/statm") // Without it, the limits count whole.
	_, _ = fmt.Sscan(string(statm), &size, &other, &other, &other, &other, &data)
	for resource, pages := range map[int]int64{unix.RLIMIT_AS: size, unix.RLIMIT_DATA: data} {
		room = min(room, limit(resource)-pages*int64(os.Getpagesize()))
	}
	return max(room, 0)
})

func limit(resource int) int64 {
	bounds := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(resource, &bounds)
	return int64(min(bounds.Cur, math.MaxInt64))
}

var cgroup struct {
	sync.Mutex
	limit int64
	read  time.Time
}

func cgroupLimit() int64 {
	cgroup.Lock()
	defer cgroup.Unlock()
	if time.Since(cgroup.read).Abs() > cgroupLifetime {
		cgroup.limit, cgroup.read = math.MaxInt64, time.Now()
		if bytes, err := memlimit.FromCgroup(); err == nil {
			cgroup.limit = int64(min(bytes, math.MaxInt64))
		}
	}
	return cgroup.limit
}

// CollectSooner lets the heap grow by half between collections and not double, unless the user has chosen. It is for a process that holds a large table to its end.
func CollectSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

// LimitHeap has the collector work harder as the heap nears its share, unless the user has chosen.
func LimitHeap() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(Room() / HeapShare)
	}
}
