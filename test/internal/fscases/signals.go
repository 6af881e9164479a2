package fscases

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

var signalCases = []testCase{
	{"signals fail no call and repeat none", 0, func(p pair) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		caught, stop, thread := make(chan os.Signal, 1), make(chan struct{}), unix.Gettid()
		signal.Notify(caught, syscall.SIGUSR1)
		defer close(stop)
		go func() {
			for {
				select {
				case <-stop:
					return
				case <-time.After(200 * time.Microsecond):
					_ = unix.Tgkill(os.Getpid(), thread, syscall.SIGUSR1)
				}
			}
		}()
		// Each of these fails if it runs twice, and package syscall repeats nothing.
		for range 3 {
			p.must(syscall.Mkdir(p.a("dir"), 0o755))
			fd, err := syscall.Open(p.a("dir/f"), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND|os.O_SYNC, 0o644)
			p.must(err)
			_, err = syscall.Write(fd, []byte("once"))
			p.must(err)
			p.must(syscall.Close(fd))
			p.must(syscall.Rename(p.a("dir/f"), p.a("f")))
			rig.WantFile(p, p.a("f"), "once")
			p.must(syscall.Unlink(p.a("f")))
			p.must(syscall.Rmdir(p.a("dir")))
		}
		<-caught
	}},
}
