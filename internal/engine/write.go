package engine

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
)

var errNotStable = fmt.Errorf("the server answers a stable write as if it were unstable: %w", syscall.EIO)

const (
	// batchSize is how much one COMMIT covers. maxCommitting batches may wait for theirs while the next is sent.
	batchSize     = 16 << 20
	maxCommitting = 2
)

// Writer keeps a file's WRITEs flowing. Unstable data is safe once a COMMIT returns the verifier that its WRITE
// returned (RFC 1813 §3.3.21), so it keeps each batch until then, and sends it again after a restart of the server.
type Writer struct {
	ctx      context.Context
	file     nfs.File
	maxWrite int
	slots    chan struct{}
	failed   atomic.Bool

	// first waits for a second piece, since one stable WRITE costs less than a WRITE and a COMMIT.
	first      *piece
	started    bool
	filling    *batch
	committing []*batch
	// safe counts the bytes before the first failure, which is err.
	safe int64
	err  error
}

type piece struct {
	offset int64
	data   buf.Span
	// written counts the bytes that the server took. unstable holds the verifiers of those that it may yet lose.
	written  int
	unstable []nfs.Verifier
	err      error
}

type batch struct {
	pieces  []*piece
	size    int
	sending sync.WaitGroup
	settled chan struct{}
	safe    int64
	err     error
}

// NewWriter returns a writer on which Finish must be called.
func NewWriter(ctx context.Context, file nfs.File, maxWrite int) *Writer {
	return &Writer{ctx: ctx, file: file, maxWrite: maxWrite, slots: make(chan struct{}, MaxPieces), filling: &batch{}}
}

// Put sends data, of which it takes references. It reports false once something has failed.
func (w *Writer) Put(offset int64, data buf.Span) bool {
	for at := 0; at < data.Len() && !w.failed.Load(); {
		to := int(pieceEnd(offset+int64(at), offset+int64(data.Len()), w.maxWrite) - offset)
		p := &piece{offset: offset + int64(at), data: data.Slice(at, to).Retain()}
		if at = to; !w.started {
			w.first, w.started = p, true
			continue
		}
		if w.first != nil {
			w.start(w.first)
			w.first = nil
		}
		w.start(p)
	}
	return !w.failed.Load()
}

// PutCopy is Put for memory that the caller wants back.
func (w *Writer) PutCopy(offset int64, data []byte) bool {
	for len(data) > 0 && !w.failed.Load() {
		piece := buf.Clone(data[:pieceEnd(offset, offset+int64(len(data)), w.maxWrite)-offset])
		w.Put(offset, piece)
		piece.Release()
		offset, data = offset+int64(piece.Len()), data[piece.Len():]
	}
	return !w.failed.Load()
}

// PutAll sends what r yields, and returns r's error. It gathers a whole piece before it sends that.
func (w *Writer) PutAll(offset int64, r io.Reader) (err error) {
	for going := true; going && err == nil; {
		piece, n := buf.Get(int(pieceEnd(offset, ToEnd, w.maxWrite)-offset)), 0
		for n < piece.Len() && err == nil {
			var more int
			more, err = r.Read(piece.Bytes[n:])
			n += more
		}
		going = w.Put(offset, piece.Slice(0, n))
		piece.Release()
		offset += int64(n)
	}
	return exceptEOF(err)
}

func (w *Writer) start(p *piece) {
	b := w.filling
	b.pieces, b.size = append(b.pieces, p), b.size+buf.Size(p.data.Len())
	w.sendAside(b, p, false)
	if b.size >= batchSize {
		w.commit(maxCommitting)
	}
}

func (w *Writer) sendAside(b *batch, p *piece, stable bool) {
	w.slots <- struct{}{}
	b.sending.Go(func() {
		w.send(p, stable)
		<-w.slots
	})
}

// send goes on from what is written. It lets go of the data once that cannot be needed again.
func (w *Writer) send(p *piece, stable bool) {
	for p.written < p.data.Len() && p.err == nil {
		var result nfs.WriteResult
		if result, p.err = w.file.Write(w.ctx, uint64(p.offset)+uint64(p.written), p.data.Slice(p.written, p.data.Len()), stable); p.err != nil {
			w.failed.Store(true)
			break
		}
		if p.written += result.Count; !result.Stable {
			p.unstable = append(p.unstable, result.Verifier)
		}
	}
	if len(p.unstable) == 0 {
		p.data.Release()
		p.data = buf.Span{}
	}
}

// commit closes the batch that is being filled, and waits until at most so many are left unsettled.
func (w *Writer) commit(left int) {
	b := w.filling
	b.settled = make(chan struct{})
	w.filling, w.committing = &batch{}, append(w.committing, b)
	go func() {
		defer close(b.settled)
		if w.settle(b); b.err != nil {
			w.failed.Store(true)
		}
		for _, p := range b.pieces {
			p.data.Release()
		}
	}()
	for ; len(w.committing) > left; w.committing = w.committing[1:] {
		oldest := w.committing[0]
		if <-oldest.settled; w.err == nil {
			w.safe, w.err = w.safe+oldest.safe, oldest.err
		}
	}
}

func (w *Writer) settle(b *batch) {
	b.sending.Wait()
	if slices.ContainsFunc(b.pieces, func(p *piece) bool { return len(p.unstable) > 0 }) {
		var verifier nfs.Verifier
		if verifier, _, b.err = w.file.Commit(w.ctx); b.err != nil {
			return
		}
		for _, p := range b.pieces {
			lost := slices.ContainsFunc(p.unstable, func(v nfs.Verifier) bool { return v != verifier })
			// Stable writes need no second chance, so a server that keeps restarting cannot keep us busy.
			if p.unstable = nil; lost {
				p.written, p.err = 0, nil
				w.sendAside(b, p, true)
			}
		}
		b.sending.Wait()
	}
	for _, p := range b.pieces {
		if len(p.unstable) > 0 {
			b.err = errNotStable
			return
		}
		if b.safe, b.err = b.safe+int64(p.written), p.err; b.err != nil {
			return
		}
	}
}

// Finish returns how many bytes are safe: all, or those before the first failure. If all are, it then makes a change, which may be empty.
func (w *Writer) Finish(change nfs.SetAttr) (safe int64, err error) {
	if p := w.first; p != nil {
		if change != (nfs.SetAttr{}) && change.Size == nil {
			result, set, err := w.file.WriteAndSet(w.ctx, uint64(p.offset), p.data, change)
			if p.err = err; err == nil && result.Stable {
				p.written = result.Count
			}
			if set {
				change = nfs.SetAttr{}
			}
		}
		w.send(p, true)
		w.filling.pieces = append(w.filling.pieces, p)
	}
	if w.commit(0); w.err == nil && change != (nfs.SetAttr{}) {
		_, w.err = w.file.SetAttr(w.ctx, change)
	}
	return w.safe, w.err
}
