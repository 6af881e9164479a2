package python

import (
	"cmp"
	"errors"
	"syscall"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

func opened(entry nfs.Entry) result {
	info := infoOf("", entry)
	info.Handle = []byte(entry.Handle)
	return result{Info: info}
}

// open checks the rights that a mode needs. For the modes that make a file, it does that and stores the first of its data.
func (r *running) open(at tree.Location, op *operation) (out result, err error) {
	for range engine.MaxTries {
		err = r.withParents(at, op.Parents, func() (err error) {
			out, err = r.tryOpen(at, op)
			return err
		})
		if !op.has("a") || !errors.Is(err, syscall.EEXIST) {
			break
		}
	}
	return out, err
}

func (r *running) tryOpen(at tree.Location, op *operation) (out result, err error) {
	// An exclusive creation follows no link.
	err = r.sharing(at).At(r.ctx, at.Path, engine.LastLink(!op.has("x")), func(p *engine.Place) (err error) {
		switch err = p.CheckWritable(); {
		case !p.Exists() && op.has("r"):
			return syscall.ENOENT
		case p.Exists() && op.has("x"):
			return syscall.EEXIST
		case err != nil:
			return err
		case p.Exists() && (op.has("r") || op.has("+")):
			if err = r.mayRead(at, p.Handle); err != nil {
				return err
			}
		}
		entry := p.Entry
		switch {
		case op.Flags == "r":
		case p.Exists() && !op.has("w"):
			err = engine.MayWrite(r.ctx, at.Ops, p.Handle)
		default: // An appender must not empty a file that another has just made.
			file := nfs.NewFile{Mode: 0o666, Umask: r.umask, Exclusive: !op.has("w")}
			if op.Private {
				file.Mode = 0o600
			}
			entry, err = engine.WriteAll(r.ctx, at.Ops, p.Name, file, nfs.Content{Data: r.memory.Bytes[op.At:][:op.Length]})
			entry.Attr.Size = uint64(op.Length)
		}
		out = opened(entry)
		return err
	})
	return out, err
}

func (r *running) mayRead(at tree.Location, file nfs.Handle) error {
	rights, _, err := at.Ops.Access(r.ctx, nil, file)
	if err == nil && rights&nfs.AccessRead == 0 {
		return syscall.EACCES
	}
	return err
}

// write returns when the extents are durable. Where two overlap, the later one wins.
func (r *running) write(at tree.Location, op *operation) (result, error) {
	file, err := at.Ops.Open(r.ctx, nil, nfs.Handle(op.Handle), nfs.OpenWrite)
	if err != nil {
		return result{}, err
	}
	w, data := engine.NewWriter(r.ctx, file.File, at.Ops.Limits().MaxWrite), r.memory.Bytes[op.At:]
	for _, e := range op.Extents {
		w.PutCopy(e.Start, data[:e.Length])
		data = data[e.Length:]
	}
	_, err = w.Finish(nfs.SetAttr{})
	return result{}, cmp.Or(err, file.File.Close(r.ctx))
}

func (r *running) truncate(at tree.Location, op *operation) (result, error) {
	_, err := at.Ops.SetAttr(r.ctx, nil, nfs.Handle(op.Handle), nfs.SetAttr{Size: new(uint64(op.Size))})
	return result{}, err
}

func (r *running) read(at tree.Location, op *operation) (out result, err error) {
	if len(op.Handle) > 0 {
		file, err := r.openByHandle(at, op)
		if err != nil {
			return out, err
		}
		// The file may have grown, so only the server says where it ends.
		end := max(*cmp.Or(op.End, &op.Size), 0)
		return r.readRange(engine.Source{File: file, Size: op.Size, MaxRead: at.Ops.Limits().MaxRead}, max(op.Start, 0), end, op.Most)
	}
	err = r.sharing(at).AtExisting(r.ctx, at.Path, engine.FollowLink, func(p *engine.Place) error {
		source, err := engine.Open(r.ctx, at.Ops, p.Entry)
		if err != nil {
			return err
		}
		within := func(offset int64) int64 {
			if offset < 0 {
				offset += source.Size
			}
			return min(max(offset, 0), source.Size)
		}
		if out, err = r.readRange(source, within(op.Start), within(*cmp.Or(op.End, &source.Size)), op.Most); out.Start < out.End {
			out.Info = opened(p.Entry).Info
		}
		return err
	})
	return out, err
}

// openByHandle asks nothing of the server, unless the data could come through pNFS, which needs an open there.
func (r *running) openByHandle(at tree.Location, op *operation) (nfs.File, error) {
	if at.Ops.Limits().Layouts && op.Size >= nfs.MaxTransfer {
		// A file that Python has open stays readable when its mode changes.
		if file, err := r.helper.opens.borrow(r.ctx, at.Site, nfs.Handle(op.Handle)); !errors.Is(err, syscall.EACCES) {
			return file, err
		}
	}
	opened, err := at.Ops.OpenSmall(r.ctx, nil, nfs.Handle(op.Handle), nfs.SmallOpen{})
	return opened.File, err
}

// readRange has the server write straight into the shared memory. It closes the source.
func (r *running) readRange(source engine.Source, start, end, most int64) (result, error) {
	defer source.Close(r.ctx)
	room := r.take(min(end-start, cmp.Or(most, engine.ToEnd)))
	if room.Length == 0 {
		return result{Start: start, End: end}, nil
	}
	n, err := source.ReadIntoSpan(r.ctx, r.memory.Slice(room.At, room.At+room.Length), start)
	if n < room.Length { // The file ends here.
		end = start + int64(n)
	}
	return result{At: room.At, Length: n, Start: start + int64(n), End: end}, err
}

// take returns as much of the wanted memory as is left.
func (r *running) take(wanted int64) (room struct{ At, Length int }) {
	size := int64(r.memory.Len())
	wanted = min(max(wanted, 0), size)
	at := min(r.taken.Add(wanted)-wanted, size)
	room.At, room.Length = int(at), int(min(wanted, size-at))
	return room
}
