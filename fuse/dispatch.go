package fuse

import (
	"errors"
	"slices"
	"sync"
	"unsafe"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"rdmafs/internal/vfs"
)

// opcode is a kind of request, as linux/fuse.h numbers them. go-fuse keeps its own list private.
type opcode uint32

const (
	opRead        opcode = 15
	opGetXattr    opcode = 22
	opListXattr   opcode = 23
	opInit        opcode = 26
	opReadDir     opcode = 28
	opInterrupt   opcode = 36
	opIoctl       opcode = 39
	opReadDirPlus opcode = 44
)

const (
	// longCopy is the size from which moving a request's data takes longer than waking a thread.
	longCopy = 64 << 10
	// maxVectors is the most that writev(2) takes.
	maxVectors = 1024
)

// dispatcher answers requests. go-fuse decodes and encodes all but READ, whose data it would copy.
type dispatcher struct {
	device   int
	protocol *gofuse.ProtocolServer
	raw      *filesystem

	mu sync.Mutex
	// reads holds the IDs of the READs under way.
	reads []uint64
}

// decode returns the start of a request. What an older kernel does not send is zero.
func decode[T any](request []byte) (fields T) {
	copy(bytesOf(&fields), request)
	return fields
}

func bytesOf[T any](fields *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(fields)), unsafe.Sizeof(*fields))
}

func (d *dispatcher) answer(request []byte) {
	header, room := decode[gofuse.InHeader](request), smallMessage
	began, read := d.raw.busy.Now(), 0
	defer func() { d.charge(request, began, read) }()
	if d.raw.readOnly && changes(opcode(header.Opcode), request) {
		d.reply(header.Unique, gofuse.EROFS, nil)
		return
	}
	switch opcode(header.Opcode) {
	case opRead:
		read = d.read(decode[gofuse.ReadIn](request))
		return
	case opInterrupt:
		// go-fuse would ask for it again until the READ ends, and the kernel delivers nothing else meanwhile.
		if d.isReading(decode[gofuse.InterruptIn](request).Unique) {
			return
		}
	case opInit:
		d.raw.kernel.learn(decode[gofuse.InitIn](request))
	case opGetXattr, opListXattr:
		room = mediumMessage
	case opReadDir, opReadDirPlus:
		room = min(largeMessage, smallMessage+int(decode[gofuse.ReadIn](request).Size))
	case opIoctl:
		room = largeMessage
	}
	if len(request) >= longCopy {
		d.raw.readers.relieve()
	}
	reply := newMessage(room)
	defer reply.release()
	if n, status := d.protocol.HandleRequest([][]byte{request}, [][]byte{reply.bytes}); !status.Ok() {
		d.reply(header.Unique, status, nil)
	} else if n > 0 {
		d.report(unix.Write(d.device, reply.bytes[:n]))
	}
}

// read writes to the kernel straight from the cache's buffers, and returns how much.
func (d *dispatcher) read(in gofuse.ReadIn) int {
	d.beginRead(in.Unique)
	defer d.endRead(in.Unique)
	if in.Size >= longCopy {
		d.raw.readers.relieve()
	}
	var data vfs.Data
	status := gofuse.EIO
	defer func() {
		if cause := recover(); cause != nil {
			d.raw.recovered(cause)
		}
		d.reply(in.Unique, status, data)
		data.Release()
	}()
	data, status = d.raw.read(&in)
	return data.Len()
}

func (d *dispatcher) beginRead(unique uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reads = append(d.reads, unique)
}

func (d *dispatcher) endRead(unique uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reads = slices.DeleteFunc(d.reads, func(other uint64) bool { return other == unique })
}

func (d *dispatcher) isReading(unique uint64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Contains(d.reads, unique)
}

func (d *dispatcher) reply(unique uint64, status gofuse.Status, data vfs.Data) {
	header := gofuse.OutHeader{Unique: unique, Status: -int32(status)}
	header.Length = uint32(len(bytesOf(&header)) + data.Len())
	parts := append(make([][]byte, 0, 1+len(data)), bytesOf(&header))
	for _, span := range data {
		parts = append(parts, span.Bytes)
	}
	if len(parts) > maxVectors { // A small rsize makes that many blocks, and a reply must be one write.
		parts = [][]byte{slices.Concat(parts...)}
	}
	d.report(unix.Writev(d.device, parts))
}

// report logs a refused reply. The kernel no longer knows a request whose mount has ended, or whose interruption came late.
func (d *dispatcher) report(_ int, err error) {
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
		d.raw.fs.Log.Errorf("the kernel refused a reply: %v", err)
	}
}
