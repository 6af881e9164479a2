// Package signals does what os/signal cannot: it says which signals this process
// was started ignoring, and lets a signal have the effect that it has in a C program.
package signals

import (
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// Last is the highest signal.
	Last = syscall.Signal(64)
	// FirstRealTime is the first one that no C library keeps for itself.
	FirstRealTime = syscall.Signal(35)

	sigIgn = 1
)

// action has room for the kernel's struct sigaction, which starts with the handler. The zero value is SIG_DFL.
type action struct {
	handler uintptr
	_       [3]uint64
}

// swap returns a signal's action, and replaces it unless next is nil.
func swap(sig syscall.Signal, next *action) (old action) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(&old)), uintptr(Last/8), 0, 0)
	return old
}

// Inherited holds the signals that were ignored when this process started, of SIGHUP, SIGINT and those of
// job control. Go's runtime takes over the others before any of our code runs, and does not tell what it found.
var Inherited = func() (ignored []syscall.Signal) {
	for sig := syscall.Signal(1); sig <= Last; sig++ {
		if swap(sig, nil).handler == sigIgn {
			ignored = append(ignored, sig)
		}
	}
	return ignored
}()

// Ignore ignores the signals, here and in the programs that are started from now on.
func Ignore(all []syscall.Signal) {
	for _, sig := range all {
		signal.Ignore(sig)
	}
}

// Raise gives a signal its default effect on this process. If that is to stop, it returns when the process is continued.
func Raise(sig syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var none, mask unix.Sigset_t
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &none, &mask)
	old := swap(sig, &action{})
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig)
	swap(sig, &old)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil)
}
