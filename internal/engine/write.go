package engine

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"rdmafs/internal/buf"
	"rdmafs/internal/filedata"
	"rdmafs/internal/filedata/budget"
	"rdmafs/internal/nfs"
	"rdmafs/internal/stats"
)

// writeMemory bounds the data that a Writer keeps until it is committed.
const writeMemory = 48 << 20

// uncounted takes the counts of a queue, which only a mount reports.
var uncounted stats.Cache

// Writer sends data to a file in rising order of offset, through a queue of its own.
type Writer struct {
	ctx     context.Context
	file    sender
	queue   *filedata.Queue
	workers sync.WaitGroup
	failed  atomic.Bool
	// The data lies between start and end. refused is why some of it was not taken.
	start, end int64
	refused    error
}

// NewWriter returns a writer on which Finish must be called.
func NewWriter(ctx context.Context, file nfs.File, maxWrite int) *Writer {
	w := &Writer{ctx: ctx, file: sender{file}}
	w.queue = filedata.New(&filedata.Config{
		BlockSize: uint64(maxWrite), MaxCalls: MaxPieces, Counters: &uncounted, Life: ctx, Workers: &w.workers,
		Memory: budget.ForTransfer(writeMemory, func() { w.queue.Hurry() }),
	}, nil, func(error, bool) { w.failed.Store(true) })
	return w
}

// Put sends data. It may keep a buffer of package buf, so the caller must then only release it. It reports false once something has failed.
func (w *Writer) Put(offset int64, data buf.Span) bool {
	if data.Len() == 0 || w.failed.Load() {
		return !w.failed.Load()
	}
	if w.end == 0 {
		w.start, w.end = offset, offset
	}
	if w.refused = w.queue.Write(w.ctx, w.file, uint64(offset), data); w.refused != nil {
		w.failed.Store(true)
	} else {
		w.end = offset + int64(data.Len())
	}
	return !w.failed.Load()
}

// PutCopy is Put for memory that the caller wants back.
func (w *Writer) PutCopy(offset int64, data []byte) bool {
	for going := true; going && len(data) > 0; {
		n := pieceEnd(offset, offset+int64(len(data)), nfs.MaxTransfer) - offset
		going = w.Put(offset, buf.Wrap(data[:n]))
		offset, data = offset+n, data[n:]
	}
	return !w.failed.Load()
}

// PutAll sends what r yields, and returns r's error. It gathers a whole piece before it sends that.
func (w *Writer) PutAll(offset int64, r io.Reader) (err error) {
	for going := true; going && err == nil; {
		piece, n := buf.Get(int(pieceEnd(offset, ToEnd, nfs.MaxTransfer)-offset)), 0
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

// Finish makes a change, which may be empty, after the data. It returns how far from the first offset all is safe.
func (w *Writer) Finish(change nfs.SetAttr) (safe int64, err error) {
	patient := context.WithoutCancel(w.ctx) // The calls themselves end with the context.
	if change != (nfs.SetAttr{}) && !w.failed.Load() {
		_ = w.queue.Defer(patient, w.file, change)
	}
	_ = w.queue.Flush(patient, filedata.Committed)
	w.workers.Wait()
	w.queue.Close()
	lostAt, err := w.queue.LowestLoss()
	if err == nil {
		err = w.refused
	}
	return int64(min(lostAt, uint64(w.end))) - w.start, err
}

// committed returns the offset below which all that was put is safe. Writes finish in any order, so the file's size does not tell that.
func (w *Writer) committed() int64 { return int64(min(w.queue.FirstUnsafe(), uint64(w.end))) }

// sender is a filedata.File that its caller keeps open.
type sender struct{ file nfs.File }

func (sender) Hold() {}
func (sender) Drop() {}

func (s sender) SendWrite(ctx context.Context, offset uint64, data buf.Span, stable bool, also *nfs.SetAttr) (nfs.WriteResult, bool, error) {
	return filedata.WriteOnce(ctx, s.file, offset, data, stable, also)
}

func (s sender) SendSetAttr(ctx context.Context, change nfs.SetAttr) error {
	_, err := s.file.SetAttr(ctx, change)
	return err
}

func (s sender) SendCommit(ctx context.Context) (nfs.Verifier, error) {
	verifier, _, err := s.file.Commit(ctx)
	return verifier, err
}
