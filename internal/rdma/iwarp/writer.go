package iwarp

import (
	"encoding/binary"
	"hash/crc32"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/socket"
)

const (
	// A batch is what one system call is given. The kernel takes up to 1024 vectors.
	maxBatchFrames  = 256
	maxBatchVectors = 1024

	// uncutPayload makes a frame that fits any TCP segment.
	uncutPayload = 256
)

// writer cuts messages into frames and writes them without copying their payloads.
// It is for one goroutine at a time.
type writer struct {
	socket      syscall.RawConn
	checksummed bool
	maxFrame    int
	sequence    [queueCount]uint32
	// torn says that the stream stops inside a frame, so that nothing can follow.
	torn bool

	// The batch: framing holds its headers and trailers, of which the first listed bytes are in vectors.
	framing []byte
	listed  int
	vectors []unix.Iovec

	// The arguments and results of tryWrite live here, so that a write allocates nothing.
	attempt func(fd uintptr) bool
	guard   *window
	unsent  []unix.Iovec
	err     error
}

func newWriter(raw syscall.RawConn, checksummed bool, maxFrame int) *writer {
	w := &writer{socket: raw, checksummed: checksummed, maxFrame: maxFrame &^ (alignment - 1)}
	w.framing = make([]byte, 0, maxBatchFrames*(untaggedHeaderSize+maxTrailerSize))
	w.attempt = w.tryWrite
	return w
}

// source is what remains of a message that comes in parts.
type source struct {
	parts [][]byte
	// The next byte is parts[part][offset].
	part, offset int
	left         int
}

// next returns between 1 and limit bytes. Some must be left.
func (s *source) next(limit int) []byte {
	for s.offset == len(s.parts[s.part]) {
		s.part, s.offset = s.part+1, 0
	}
	piece := s.parts[s.part][s.offset:]
	piece = piece[:min(limit, len(piece))]
	s.offset, s.left = s.offset+len(piece), s.left-len(piece)
	return piece
}

func totalLength(parts [][]byte) (n int) {
	for _, part := range parts {
		n += len(part)
	}
	return n
}

// write sends the concatenation of parts as one message. They lie in guard, if that is not nil.
func (w *writer) write(h header, guard *window, parts ...[]byte) error {
	if !h.op.tagged() {
		w.sequence[h.op.queue()]++
		h.sequence = w.sequence[h.op.queue()]
	}
	from := source{parts: parts, left: totalLength(parts)}
	for !h.last {
		if err := guard.enter(); err != nil {
			return err
		}
		w.fillBatch(&h, &from)
		guard.leave()
		if err := w.flush(guard); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) fillBatch(h *header, from *source) {
	w.framing, w.listed, w.vectors = w.framing[:0], 0, w.vectors[:0]
	for frames := 0; frames < maxBatchFrames && !h.last; frames++ {
		h.size = min(from.left, w.maxFrame-h.op.headerSize()-crcSize)
		// siw reports a false CRC error if TCP cuts a trailer between its padding and
		// its CRC. So the last odd bytes get a frame, and a TCP segment, of their own.
		if w.checksummed && h.size > uncutPayload {
			h.size &^= alignment - 1
		} else if w.checksummed && padding(h.size) != 0 && frames > 0 {
			break
		}
		h.last = h.size == from.left
		w.addFrame(*h, from)
		h.offset += uint64(h.size)
	}
	w.listFraming()
}

func (w *writer) addFrame(h header, from *source) {
	var zeros [alignment]byte
	start := len(w.framing)
	w.framing = h.appendTo(w.framing)
	crc := w.sum(0, w.framing[start:])
	w.listFraming()
	for left := h.size; left > 0; {
		piece := from.next(left)
		crc = w.sum(crc, piece)
		w.vectors = append(w.vectors, socket.Vector(piece))
		left -= len(piece)
	}
	w.framing = append(w.framing, zeros[:padding(h.size)]...)
	w.framing = binary.LittleEndian.AppendUint32(w.framing, w.sum(crc, w.framing[w.listed:]))
}

func (w *writer) listFraming() {
	w.vectors = append(w.vectors, socket.Vector(w.framing[w.listed:]))
	w.listed = len(w.framing)
}

func (w *writer) sum(crc uint32, b []byte) uint32 {
	if !w.checksummed {
		return 0
	}
	return crc32.Update(crc, castagnoli, b)
}

func (w *writer) flush(guard *window) error {
	w.guard, w.unsent = guard, w.vectors
	err := w.socket.Write(w.attempt)
	w.guard = nil
	clear(w.vectors) // They would keep the caller's memory alive.
	if err != nil {
		return lost(err)
	}
	return w.err
}

// tryWrite reports false if the socket is full. It never blocks.
func (w *writer) tryWrite(fd uintptr) bool {
	if w.err = w.guard.enter(); w.err != nil {
		return true
	}
	defer w.guard.leave()
	var flags uintptr
	if w.checksummed {
		flags = unix.MSG_EOR // The next batch starts a TCP segment (RFC 5044 §5.1).
	}
	for len(w.unsent) > 0 {
		sent, errno := socket.Send(fd, w.unsent[:min(len(w.unsent), maxBatchVectors)], flags)
		switch errno {
		case 0:
			w.advance(sent)
		case unix.EAGAIN:
			return false
		default:
			w.err = lost(errno)
			return true
		}
	}
	return true
}

func (w *writer) advance(sent int) {
	for len(w.unsent) > 0 && sent >= int(w.unsent[0].Len) {
		sent -= int(w.unsent[0].Len)
		w.unsent = w.unsent[1:]
	}
	if w.torn = len(w.unsent) > 0; w.torn {
		w.unsent[0] = socket.Vector(unsafe.Slice(w.unsent[0].Base, w.unsent[0].Len)[sent:])
	}
}
