package fuse

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"rdmafs/internal/buf"
	"rdmafs/internal/test/rig"
	"rdmafs/internal/vfs"
)

type bareFS struct{ vfs.FS }

func (bareFS) HasXattrs() bool { return false }

type scriptedFile struct {
	vfs.File
	read func() vfs.Data
}

func (f scriptedFile) Read(context.Context, uint64, int, int) (vfs.Data, error) { return f.read(), nil }

// bench is a dispatcher whose replies go to a pipe.
type bench struct {
	*dispatcher
	t       *testing.T
	replies int
}

func newBench(t *testing.T) *bench {
	var pipe [2]int
	rig.Must(t, unix.Pipe2(pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC))
	t.Cleanup(func() { rig.Must(t, errors.Join(unix.Close(pipe[0]), unix.Close(pipe[1]))) })
	s := &Server{raw: newFilesystem(vfs.Volume{FS: bareFS{}, Log: logrus.New()})}
	return &bench{&dispatcher{device: pipe[1], raw: s.raw, protocol: s.newProtocol()}, t, pipe[0]}
}

func header(op opcode, unique uint64) gofuse.InHeader {
	return gofuse.InHeader{Opcode: uint32(op), Unique: unique}
}

func (b *bench) ask(unique uint64, read func() vfs.Data) {
	b.answer(bytesOf(&gofuse.ReadIn{InHeader: header(opRead, unique), Fh: b.raw.files.add(scriptedFile{read: read})}))
}

// wantReply checks that one reply, and no other, has been written since the last.
func (b *bench) wantReply(unique uint64, errno syscall.Errno, data []byte) {
	b.t.Helper()
	want := gofuse.OutHeader{Unique: unique, Status: -int32(errno)}
	want.Length = uint32(len(bytesOf(&want)) + len(data))
	got := make([]byte, smallMessage)
	n, err := unix.Read(b.replies, got)
	rig.Must(b.t, err)
	rig.WantBytes(b.t, got[:n], append(bytesOf(&want), data...))
}

func TestAnInterruptIsAskedForAgainOnlyIfItsRequestIsUnknown(t *testing.T) {
	const read, interrupt = 2, 3
	b := newBench(t)
	signal := func() { b.answer(bytesOf(&gofuse.InterruptIn{InHeader: header(opInterrupt, interrupt), Unique: read})) }
	b.ask(read, func() vfs.Data {
		signal()
		return nil
	})
	b.wantReply(read, 0, nil)
	signal()
	b.wantReply(interrupt, syscall.EAGAIN, nil)
}

func TestAReadOfManySmallBlocksIsAnswered(t *testing.T) {
	for _, blocks := range []int{1023, 1024, 2048} {
		b, want := newBench(t), rig.Noise(1, blocks)
		b.ask(2, func() (data vfs.Data) {
			for block := range slices.Chunk(want, 1) {
				data = append(data, buf.Wrap(block))
			}
			return data
		})
		b.wantReply(2, 0, want)
	}
}

func TestAnIoctlIsInappropriate(t *testing.T) {
	b := newBench(t)
	b.answer(bytesOf(&gofuse.IoctlIn{InHeader: header(opIoctl, 2), Cmd: unix.TCGETS}))
	b.wantReply(2, syscall.ENOTTY, nil)
}
