package fusefs

import (
	"cmp"
	"errors"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"rdmafs/internal/buf"
	"rdmafs/internal/vfs"
)

// bypassingHandle marks the handle of a file that was opened to bypass the kernel's pages.
const bypassingHandle = 1 << 62

func (f *filesystem) fillOpen(out *gofuse.OpenOut, file vfs.File, flags uint32) {
	out.Fh = f.files.add(file)
	f.writes.opened(flags)
	if file.KeepPages() {
		out.OpenFlags = gofuse.FOPEN_KEEP_CACHE
	}
	if f.bypassesPages(flags) {
		out.OpenFlags |= gofuse.FOPEN_DIRECT_IO
		out.Fh |= bypassingHandle
	}
}

// bypassesPages reports whether a descriptor's data goes straight between the program and
// the cache. That saves a write-only one a copy, into pages that the next open would drop.
func (f *filesystem) bypassesPages(flags uint32) bool {
	if flags&syscall.O_APPEND != 0 {
		// The cache puts each piece of an append at the end of the file, so they must arrive in order. With O_DIRECT alone the
		// kernel sends a large write's pieces all at once. With FOPEN_DIRECT_IO alone it may too, and the cache would not know.
		return flags&syscall.O_DIRECT != 0
	}
	return f.fs.Settings.DirectIO && flags&syscall.O_DIRECT == 0 || f.kernel.mixesDirect && flags&(syscall.O_ACCMODE|syscall.O_DIRECT) == syscall.O_WRONLY
}

func (f *filesystem) Open(_ <-chan struct{}, in *gofuse.OpenIn, out *gofuse.OpenOut) gofuse.Status {
	if f.needsNoOpens() && f.kernel.skipsOpens && !f.fs.Settings.DirectIO {
		return gofuse.ENOSYS
	}
	return f.handle(&in.InHeader, func(r *request) error {
		flags := int(in.Flags)
		return f.retries.follow(r, &flags, func(early fetched, secondTry bool) (err error) {
			file := early.file
			if file == nil {
				file, err = f.fs.Open(r, r.who(), r.node, flags, secondTry)
			} else if flags&syscall.O_TRUNC != 0 {
				err = truncateOpened(r, file)
			}
			if err == nil {
				f.fillOpen(out, file, in.Flags)
			}
			return err
		})
	})
}

// truncateOpened finishes an open that was begun without O_TRUNC. If the file has been replaced since, the open came first.
func truncateOpened(r *request, file vfs.File) error {
	_, err := file.SetAttr(r, vfs.SetAttr{Size: new(uint64(0)), Mtime: &vfs.SetTime{Now: true}})
	if err == nil || errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.ENOENT) {
		return nil
	}
	file.Release()
	return err
}

func (f *filesystem) Create(_ <-chan struct{}, in *gofuse.CreateIn, name string, out *gofuse.CreateOut) gofuse.Status {
	return f.handleEntry(&in.InHeader, &out.EntryOut, func(r *request) (vfs.Entry, error) {
		f.retries.forget(r)
		entry, file, err := f.fs.Create(r, r.who(), r.name(name), permissions(in.Mode), permissions(in.Umask), int(in.Flags))
		if err == nil {
			f.fillOpen(&out.OpenOut, file, in.Flags)
		}
		return entry, err
	})
}

func (f *filesystem) Tmpfile(_ <-chan struct{}, in *gofuse.CreateIn, out *gofuse.CreateOut) gofuse.Status {
	return f.handleEntry(&in.InHeader, &out.EntryOut, func(r *request) (vfs.Entry, error) {
		entry, file, err := f.fs.CreateUnnamed(r, r.who(), r.node, permissions(in.Mode), permissions(in.Umask), int(in.Flags))
		if err == nil {
			f.fillOpen(&out.OpenOut, file, in.Flags)
		}
		return entry, err
	})
}

func (f *filesystem) read(in *gofuse.ReadIn) (data vfs.Data, status gofuse.Status) {
	status = f.handleFile(&in.InHeader, in.Fh, func(r *request, file vfs.File) (err error) {
		data, err = file.Read(r, in.Offset, int(in.Size), int(in.Flags), r.room[:0])
		return err
	})
	return data, status
}

func (f *filesystem) write(in *gofuse.WriteIn, data buf.Span) gofuse.Status {
	flags, mapped := int(in.Flags), in.WriteFlags&gofuse.WRITE_CACHE != 0
	if mapped { // Pages of a shared mapping go to where they belong, whoever is dying.
		flags, in.Pid = 0, 0
	}
	return f.handleFile(&in.InHeader, in.Fh, func(r *request, file vfs.File) error {
		err := f.backlog.hold(func() error { return file.Write(r, in.Offset, data, flags) })
		if in.Fh&bypassingHandle != 0 && !mapped {
			file.BypassedPages(r, in.Offset, data.Len())
		} else if !mapped && flags&syscall.O_DIRECT == 0 {
			file.FilledPages(r, in.Offset, data.Len())
		}
		return err
	})
}

func (f *filesystem) Flush(_ <-chan struct{}, in *gofuse.FlushIn) gofuse.Status {
	if f.fs.Settings.Immutable {
		return gofuse.ENOSYS
	}
	return f.handleFile(&in.InHeader, in.Fh, func(r *request, file vfs.File) error {
		return cmp.Or(file.Flush(r), file.ReleaseLocks(r, vfs.LockOwner{ID: in.LockOwner}))
	})
}

func (f *filesystem) Fsync(_ <-chan struct{}, in *gofuse.FsyncIn) gofuse.Status {
	return f.handleFile(&in.InHeader, in.Fh, func(r *request, file vfs.File) error { return file.Sync(r) })
}

func (f *filesystem) Release(_ <-chan struct{}, in *gofuse.ReleaseIn) {
	if in.Fh == noHandle {
		return
	}
	f.handleFile(&in.InHeader, in.Fh, func(_ *request, file vfs.File) error {
		f.files.remove(in.Fh)
		file.Release()
		f.writes.released(in.Flags)
		return nil
	})
}
