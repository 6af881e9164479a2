// Package refresh is how a command has a mount ask its server about a file, whatever it has cached.
// The kernel's NFS client does that for AT_STATX_FORCE_SYNC, but FUSE passes that flag on as an ordinary GETATTR. So there is an ioctl too.
package refresh

import "golang.org/x/sys/unix"

// Command is _IO('N', 0xc0). It may be sent through an open file or directory.
const Command = 'N'<<8 | 0xc0

// Attributes makes the next stat(2) of an open file or directory current. On any other filesystem it is that already, so no failure is reported.
func Attributes(fd int) {
	var filesystem unix.Statfs_t
	if unix.Fstatfs(fd, &filesystem) == nil && filesystem.Type == unix.FUSE_SUPER_MAGIC {
		_, _ = unix.IoctlRetInt(fd, Command)
	}
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &unix.Statx_t{})
}
