package mount

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc"
	"rdmafs/internal/test/rig"
	"rdmafs/internal/xdr"
)

// When a direct or asynchronous write fails, the kernel truncates the file to the size that it holds.

// overQuota turns the reply to a WRITE into a refusal.
func overQuota(a *answer) []byte {
	const status = 69 // NFS3ERR_DQUOT
	return record(a.reply[:rpc.ReplyHeaderSize], order.AppendUint32(nil, status), make([]byte, 8))
}

func TestAFailedDirectWriteCutsNothingOff(t *testing.T) {
	refuse := every(wire.Write, overQuota)
	l := newLiar(t, "")
	failAt := func(s *scene, file *os.File, offset int64) {
		rig.WantError(s.t, s.during(refuse, func() error {
			_, err := file.WriteAt(s.content[offset:offset+1], offset)
			return err
		}), syscall.EDQUOT)
	}
	l.run(t, "that another client has added", func(t *testing.T, s *scene) {
		rig.Must(t, os.Truncate(s.onServer("file"), 0))
		file := rig.Open(t, s.path("file"), os.O_WRONLY|syscall.O_DIRECT)
		rig.WriteFile(t, s.onServer("file"), s.content)
		failAt(s, file, 100)
		rig.WantFile(t, s.onServer("file"), s.content)
	})
	l.run(t, "unless the program truncates", func(t *testing.T, s *scene) {
		for _, offset := range []int64{100, 10} {
			rig.Must(t, os.Truncate(s.path("file"), 50))
			file := rig.Open(t, s.path("file"), os.O_RDWR|syscall.O_DIRECT)
			failAt(s, file, offset)
			rig.Must(t, file.Truncate(5))
			got, err := io.ReadAll(file)
			rig.Must(t, err)
			rig.WantBytes(t, got, s.content[:5])
		}
		rig.WriteFile(t, s.path("file"), s.content)
	})
}

// writeAsynchronously makes one write through io_submit(2), and waits for it.
func writeAsynchronously(t *testing.T, file *os.File, data []byte, offset int64) error {
	var queue uintptr
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, 1, uintptr(unsafe.Pointer(&queue)), 0); errno != 0 {
		t.Skipf("this kernel gives no asynchronous I/O: %v", errno)
	}
	defer func() { _, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, queue, 0, 0) }()
	var pinned runtime.Pinner
	defer pinned.Unpin()
	pinned.Pin(&data[0])
	const pwrite = 1 // IOCB_CMD_PWRITE
	// These are struct iocb and struct io_event.
	request := &struct {
		_              [2]uint64
		opcode, _      uint16
		fd             uint32
		buffer, length uint64
		offset         int64
		_              [2]uint64
	}{opcode: pwrite, fd: uint32(file.Fd()), buffer: uint64(uintptr(unsafe.Pointer(&data[0]))), length: uint64(len(data)), offset: offset}
	var event struct{ _, _, result, _ int64 }
	if _, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, queue, 1, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	for errno := syscall.EINTR; errno == syscall.EINTR; {
		_, _, errno = unix.Syscall6(unix.SYS_IO_GETEVENTS, queue, 1, 1, uintptr(unsafe.Pointer(&event)), 0, 0)
	}
	if event.result < 0 {
		return syscall.Errno(-event.result)
	}
	return nil
}

// The piece that succeeds hides that the file had grown before it.
func TestAnAsynchronousWriteThatFailsHalfwayCutsNothingOff(t *testing.T) {
	const piece = 32 << 10
	newLiar(t, "wsize=32768").run(t, "on a descriptor that is only for writing", func(t *testing.T, s *scene) {
		rig.Must(t, os.Truncate(s.onServer("file"), 0))
		file := rig.Open(t, s.path("file"), os.O_WRONLY|syscall.O_DSYNC)
		const theirs = len("theirs")
		rig.WriteFile(t, s.onServer("file"), s.content[:theirs])
		refuseTheLower := every(wire.Write, func(a *answer) []byte {
			args := xdr.NewDecoder(a.args)
			wire.DecodeHandle(args)
			if args.Uint64() < piece {
				return overQuota(a)
			}
			return nil
		})
		rig.WantError(t, s.during(refuseTheLower, func() error {
			return writeAsynchronously(t, file, s.content[theirs:2*piece], int64(theirs))
		}), syscall.EDQUOT)
		rig.WantFile(t, s.onServer("file"), s.content[:2*piece])
		rig.WriteFile(t, s.path("file"), s.content)
	})
}

// The daemon gets no request for such a write, so only /proc shows whose the truncation is.
func TestADirectWriteFromABadAddressCutsNothingOff(t *testing.T) {
	if scope, err := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); err == nil && strings.TrimSpace(string(scope)) != "0" {
		t.Skip("Yama hides this process's system calls from the daemon")
	}
	server := rig.Serve(t)
	m, onServer := server.Mount(t), filepath.Join(server.Dir, "file")
	file := rig.Open(t, m.Path("file"), os.O_WRONLY|os.O_CREATE|syscall.O_DIRECT)
	rig.WriteFile(t, onServer, "theirs")
	unreadable, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	rig.Must(t, err)
	defer func() { rig.Must(t, unix.Munmap(unreadable)) }()
	_, _, errno := unix.Syscall(unix.SYS_WRITE, file.Fd(), uintptr(unsafe.Pointer(&unreadable[0])), uintptr(len(unreadable)))
	rig.WantError(t, errno, syscall.EFAULT)
	rig.WantFile(t, onServer, "theirs")
}
