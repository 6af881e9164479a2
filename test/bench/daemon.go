package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/daemon/control"
)

// daemon is the process id of an rdmafs mount, or 0 for any other client.
type daemon int

func findDaemon(dir string) daemon {
	mount, err := control.Holding(dir)
	if err != nil {
		return 0
	}
	report, err := control.Report(mount.Mount)
	if err != nil {
		return 0
	}
	return daemon(report.PID)
}

// cpu reads the clock that clock_getcpuclockid(3) names, which is far finer than the ticks in /proc.
func (d daemon) cpu() (time.Duration, error) {
	if d == 0 {
		return 0, nil
	}
	const kindBits, schedulerTime = 3, 2
	var used unix.Timespec
	err := unix.ClockGettime(^int32(d)<<kindBits|schedulerTime, &used)
	return time.Duration(used.Nano()), os.NewSyscallError("reading the daemon's clock", err)
}
