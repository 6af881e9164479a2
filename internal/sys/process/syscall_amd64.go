package process

import "golang.org/x/sys/unix"

var olderLookingCalls = []int{unix.SYS_STAT, unix.SYS_LSTAT, unix.SYS_ACCESS, unix.SYS_READLINK, unix.SYS_UNLINK}
