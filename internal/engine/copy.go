package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/convoy"
)

// SmallFile is the size up to which a file's data travels with its creation.
const SmallFile = convoy.MaxRead

// pipelineSize is as much as one transfer has in flight.
const pipelineSize = MaxPieces * nfs.MaxTransfer

// Copy is the copying of one file's data, as far as it reached when it was opened, to one that ends at Start.
type Copy struct {
	From *Original
	// To is the open file, and Target is its entry on Ops.
	To     nfs.File
	Ops    nfs.Ops
	Target nfs.Entry
	// SameServer says that the server may be asked to do it.
	SameServer bool
	// Set is applied after the data. Moved, if not nil, is told of progress.
	Set   nfs.SetAttr
	Moved func(bytes int64)
	// Start is how much of the data an earlier copy has brought.
	Start int64
	// Checkpoint, if not nil, is called between reading each piece and writing it, and when the transfer has failed. It is told
	// how much of the file, from its first byte, has been committed. Its error ends the copy.
	Checkpoint func(committed int64) error

	sparse bool
	// stored is where the data ends that was there at the start, or that the server has copied.
	stored int64
}

// serverCopyStep is as much as the server copies between two checkpoints.
const serverCopyStep = 256 << 20

// Run returns when the copy is durable. It fails with ErrChanged if that may be a mix of two versions.
func (c Copy) Run(ctx context.Context) error {
	size, err := c.Transfer(ctx)
	if err != nil {
		return err
	}
	return c.From.CheckFile(ctx, c.Ops, c.Target, size)
}

// Transfer is Run without the check of the source, for a caller whose target changes its name meanwhile. It returns the copy's size.
func (c Copy) Transfer(ctx context.Context) (int64, error) {
	c.sparse, c.stored = IsSparse(&c.From.Attr), c.Start
	w := NewWriter(ctx, c.To, c.Ops.Limits().MaxWrite)
	end, err := c.extents(ctx, w)
	change := c.Set
	if c.sparse {
		change.Size = new(uint64(end))
	}
	if err != nil {
		change = nfs.SetAttr{}
	}
	if _, unsafe := w.Finish(change); unsafe != nil || err != nil {
		_ = c.checkpoint(w) // The first failure is the one to report.
		return 0, cmp.Or(unsafe, err)
	}
	return end, nil
}

func (c *Copy) checkpoint(w *Writer) error {
	if c.Checkpoint == nil {
		return nil
	}
	return c.Checkpoint(max(c.stored, w.committed()))
}

// extents copies the runs of data, and returns the file's size.
func (c *Copy) extents(ctx context.Context, w *Writer) (offset int64, _ error) {
	for offset = c.Start; c.sparse && offset < c.From.Size; {
		start, err := c.From.File.Seek(ctx, uint64(offset), false)
		var end uint64
		if err == nil {
			end, err = c.From.File.Seek(ctx, start, true)
		}
		switch {
		case errors.Is(err, syscall.ENXIO):
			return c.From.Size, nil
		case errors.Is(err, syscall.EOPNOTSUPP), err == nil && (start < uint64(offset) || end <= start || end > ToEnd):
			c.SameServer = false // It would fill the holes.
			return c.run(ctx, w, offset, c.From.end())
		case err != nil:
			return 0, err
		}
		if int64(start) >= c.From.Size { // That data has come since.
			return c.From.Size, nil
		}
		end = min(end, uint64(c.From.Size))
		if offset, err = c.run(ctx, w, int64(start), int64(end)); err != nil || offset < int64(end) {
			return offset, err
		}
	}
	if c.sparse {
		return offset, nil
	}
	return c.run(ctx, w, offset, c.From.end())
}

var errStopped = errors.New("a write has failed")

// run copies a range, and returns how far it came.
func (c *Copy) run(ctx context.Context, w *Writer, offset, end int64) (int64, error) {
	for known := min(end, c.From.Size); c.SameServer && offset < known; {
		length := known - offset
		if c.Checkpoint != nil {
			length = min(length, serverCopyStep)
		}
		if err := c.checkpoint(w); err != nil {
			return offset, err
		}
		n, _, err := c.To.CopyFrom(ctx, c.From.File, uint64(offset), uint64(offset), uint64(length))
		if err != nil && !errors.Is(err, syscall.EOPNOTSUPP) && !errors.Is(err, syscall.EXDEV) {
			return offset, err
		}
		c.SameServer, offset = n > 0, offset+int64(n)
		c.moved(int64(n))
		if w.end == 0 { // Otherwise written data lies before this, and may not be committed.
			c.stored = offset
		}
	}
	offset, err := c.From.Stream(ctx, offset, end, func(at int64, piece buf.Span) error {
		if err := c.checkpoint(w); err != nil {
			return err
		}
		if !c.put(w, at, piece) {
			return errStopped
		}
		c.moved(int64(piece.Len()))
		return nil
	})
	return offset, exceptEOF(err)
}

func (c *Copy) moved(n int64) {
	if c.Moved != nil {
		c.Moved(n)
	}
}

var zeroPage [nfs.PageSize]byte

// put leaves out the pages of a sparse file that are all zeros.
func (c *Copy) put(w *Writer, offset int64, piece buf.Span) bool {
	if !c.sparse {
		return w.Put(offset, piece)
	}
	from := 0
	for at := 0; at < piece.Len(); at += nfs.PageSize {
		if page := piece.Bytes[at:min(at+nfs.PageSize, piece.Len())]; bytes.Equal(page, zeroPage[:len(page)]) {
			w.PutCopy(offset+int64(from), piece.Bytes[from:at]) // A slice would keep the whole piece in memory.
			from = at + len(page)
		}
	}
	return w.PutCopy(offset+int64(from), piece.Bytes[from:])
}

// ReadAll returns all that an entry holds.
func ReadAll(ctx context.Context, ops nfs.Ops, entry nfs.Entry) ([]byte, error) {
	source, err := Open(ctx, ops, entry)
	if err != nil {
		return nil, err
	}
	data := bytes.NewBuffer(make([]byte, 0, min(source.Size, pipelineSize))) // The size is only the server's word.
	_, err = source.WriteTo(ctx, data, 0)
	return data.Bytes(), cmp.Or(err, source.Close(ctx))
}

// WriteAll gives a name the content, in a file that is made or emptied. On version 4 a new small file takes one call.
func WriteAll(ctx context.Context, ops nfs.Ops, name nfs.Name, file nfs.NewFile, content nfs.Content) (nfs.Entry, error) {
	file.Open = nfs.OpenWrite
	if len(content.Data) <= SmallFile && !file.Exclusive {
		file.Content = &nfs.Content{Data: bytes.Clone(content.Data), Set: content.Set}
	}
	created, err := Create(ctx, ops, name, file)
	if err != nil || created.Complete {
		return created.Entry, err
	}
	w := NewWriter(ctx, created.File, ops.Limits().MaxWrite)
	w.PutCopy(0, content.Data)
	_, err = w.Finish(content.Set)
	return created.Entry, cmp.Or(err, created.File.Close(ctx))
}

// Create opens a file for writing. One that exists is emptied, if the caller may write to it.
func Create(ctx context.Context, ops nfs.Ops, name nfs.Name, file nfs.NewFile) (nfs.Created, error) {
	file.Open = nfs.OpenWrite
	created, err := ops.Create(ctx, nil, name, file)
	if err != nil || created.New {
		return created, err
	}
	if err = CheckRegular(created.Attr.Type); err == nil {
		err = MayWrite(ctx, ops, created.Handle)
	}
	if err == nil {
		_, err = created.File.SetAttr(ctx, nfs.SetAttr{Size: new(uint64(0)), Mtime: &nfs.SetTime{Now: true}})
	}
	if err != nil {
		_ = created.File.Close(ctx)
	}
	return created, err
}

// MayWrite refuses what open(2) would. A server lets the owner write whatever the mode.
func MayWrite(ctx context.Context, ops nfs.Ops, file nfs.Handle) error {
	rights, _, err := ops.Access(ctx, nil, file)
	if err != nil {
		return err
	}
	return nfs.PermitFile(ctx, ops, nil, file, rights, unix.W_OK)
}

// PutTo sends the file from offset on to a writer, at another offset.
func (s Source) PutTo(ctx context.Context, w *Writer, offset, to int64) error {
	_, err := s.Stream(ctx, offset, ToEnd, func(at int64, piece buf.Span) error {
		if !w.Put(at-offset+to, piece) {
			return errStopped
		}
		return nil
	})
	return exceptEOF(err)
}

// IsSparse reports whether a file takes less space than its data would.
func IsSparse(attr *nfs.Attr) bool { return attr.Used < attr.Size }
