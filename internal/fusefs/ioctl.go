package fusefs

import (
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"rdmafs/internal/refresh"
	"rdmafs/internal/vfs"
	"rdmafs/internal/warming"
)

// Ioctl knows only the commands of packages refresh and warming. Older kernels would pass go-fuse's ENOSYS on to the program.
func (f *filesystem) Ioctl(_ <-chan struct{}, in *gofuse.IoctlIn, argument []byte, _ *gofuse.IoctlOut, result []byte) (status gofuse.Status) {
	m := decode[warming.Message](argument)
	switch command := warming.Command(in.Cmd); {
	case in.Cmd == refresh.Command:
		return f.handle(&in.InHeader, func(r *request) error { return f.fs.Refresh(r, r.who(), r.node) })
	case in.Flags&gofuse.IOCTL_DIR != 0:
		return gofuse.Status(syscall.ENOTTY)
	case command == warming.Keep:
		status = f.handleFile(&in.InHeader, in.Fh, func(r *request, file vfs.File) error { return m.Carry(file.KeepOnDisk(r, &m)) })
	case command == warming.Check:
		status = f.handle(&in.InHeader, func(r *request) error { return m.Carry(f.fs.CheckOnDisk(r, &m)) })
	default:
		return gofuse.Status(syscall.ENOTTY)
	}
	copy(result, bytesOf(&m))
	return status
}
