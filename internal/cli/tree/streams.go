package tree

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/local"
	"rdmafs/internal/sys/process"
)

var errIsOutput = errors.New("it is also the output")

// descriptorNames begin the paths that stand for a process's open files.
var descriptorNames = []string{"/dev/std", "/dev/fd/", "/proc/self/fd/"}

func isSpecial(kind nfs.FileType) bool {
	return kind != nfs.Regular && kind != nfs.Directory && kind != nfs.Symlink
}

// IsStream reports whether a location is a pipe, a device or a descriptor's name here, which is used in place and in order.
func (l Location) IsStream() bool {
	if l.Remote {
		return false
	}
	attr, err := local.Stat(l.Path)
	isDescriptor := slices.ContainsFunc(descriptorNames, func(start string) bool { return strings.HasPrefix(l.Path, start) })
	return err == nil && (isSpecial(attr.Type) || attr.Type == nfs.Regular && isDescriptor)
}

// input is a file or a stream that has been found, and not yet opened.
type input struct {
	Location
	nfs.Entry
	// inPlace says that it is a stream, which has attributes and no handle.
	inPlace bool
}

func findInput(ctx context.Context, from Location) (in input, err error) {
	in = input{Location: from, inPlace: from.IsStream()}
	if in.inPlace {
		in.Attr, err = local.Stat(from.Path)
		return in, err
	}
	n, _, err := from.find(ctx, engine.FollowLink)
	if err != nil {
		return in, err
	}
	in.Entry = n.Entry
	return in, engine.CheckRegular(n.Attr.Type)
}

// is reports whether the input is that regular file.
func (in *input) is(file *nfs.Attr) bool { return file.Type == nfs.Regular && in.Attr.LooksLike(file) }

// read opens the input, and only then calls use, which may thus empty its output.
func (in *input) read(ctx context.Context, use func(send func(io.Writer) error) error) error {
	if in.inPlace {
		return withStream(ctx, in.Location, os.O_RDONLY, func(stream *os.File) error {
			return use(func(w io.Writer) error { _, err := io.Copy(w, stream); return err })
		})
	}
	source, err := engine.Open(ctx, in.Ops, in.Entry)
	if err != nil {
		return err
	}
	err = use(func(w io.Writer) error { _, err := source.WriteTo(ctx, w, 0); return err })
	return cmp.Or(err, source.Close(ctx))
}

// Cat writes a file to output, unless that is the file itself.
func Cat(ctx context.Context, from Location, output *os.File) error {
	in, err := findInput(ctx, from)
	if err != nil {
		return err
	}
	if attr, err := local.Stat(process.DescriptorPath(int(output.Fd()))); err == nil && attr.Size > 0 && in.is(&attr) {
		return errIsOutput
	}
	return in.read(ctx, func(send func(io.Writer) error) error { return send(output) })
}

func withStream(ctx context.Context, at Location, flags int, use func(*os.File) error) error {
	stream, err := os.OpenFile(at.Path, flags, 0)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	return cmp.Or(use(stream), stream.Close())
}

// CopyStream is Copy for one file, where either end is a stream.
func (c *Copier) CopyStream(ctx context.Context, from, to Location) error {
	in, err := findInput(ctx, from)
	if errors.Is(err, syscall.EISDIR) {
		return errOmitted
	} else if err != nil {
		return err
	}
	if c.newJob(from, to).excludes(&engine.Node{}, "", false) {
		return nil
	}
	if to.IsStream() {
		return c.copyToStream(ctx, &in, to)
	}
	place, err := c.destination(ctx, to)
	if err == nil && place.Attr.Type == nfs.Directory && !c.NoTargetDirectory {
		to = to.child(from.base())
		if place, err = to.Resolve(ctx, to.Path, engine.KeepLink); err == nil && place.Exists() && isSpecial(place.Attr.Type) && !to.Remote {
			return c.copyToStream(ctx, &in, to)
		}
	}
	if err == nil {
		err = cmp.Or(place.CheckWritable(), to.checkNotDangling(ctx, place))
	}
	switch {
	case err != nil:
		return err
	case place.Exists() && in.is(&place.Attr):
		return errSameFile
	case place.Exists() && c.skips(&in.Attr, &place.Attr):
		return nil
	case !in.inPlace: // The destination has ceased to be a stream.
		return c.CopyFile(ctx, from, in.Entry, to)
	}
	return c.copyInPlace(&in, to, func() error { return c.newJob(from, to).storeStream(ctx, to.targetOf(ctx, place)) })
}

// copyInPlace reports a copy from or to a stream, and unless this is a dry run has it made.
func (c *Copier) copyInPlace(in *input, to Location, transfer func() error) error {
	if !c.DryRun {
		if err := transfer(); errors.Is(err, errTaken) {
			return nil
		} else if err != nil {
			return err
		}
	}
	c.record(Copied, func() []string { return []string{in.Name, to.Name} })
	return nil
}

func (j job) storeStream(ctx context.Context, t target) error {
	r, err := j.plainRecipe(ctx, t, 0o666)
	if err != nil {
		return err
	}
	_, err = j.store(ctx, t, r, func(_ *part, created *nfs.Created) error {
		w := engine.NewWriter(ctx, created.File, j.to.Ops.Limits().MaxWrite)
		err := withStream(ctx, j.from, os.O_RDONLY, func(stream *os.File) error { return w.PutAll(0, io.TeeReader(stream, counter{&j.Bytes})) })
		_, unsafe := w.Finish(nfs.SetAttr{})
		return cmp.Or(unsafe, err)
	})
	return cmp.Or(err, j.to.syncDir(t.Dir))
}

// counter adds up what is written to it.
type counter struct{ bytes *atomic.Int64 }

func (c counter) Write(data []byte) (int, error) {
	c.bytes.Add(int64(len(data)))
	return len(data), nil
}

func (c *Copier) copyToStream(ctx context.Context, in *input, to Location) error {
	switch old, err := local.Stat(to.Path); {
	case err != nil:
		return err
	case in.is(&old):
		return errSameFile
	case c.skips(&in.Attr, &old):
		return nil
	}
	return c.copyInPlace(in, to, func() error {
		return in.read(ctx, func(send func(io.Writer) error) error {
			return withStream(ctx, to, os.O_WRONLY|os.O_TRUNC, func(stream *os.File) error { return send(io.MultiWriter(stream, counter{&c.Bytes})) })
		})
	})
}

// CatOpen is Cat for a file that is open already, from where its offset stands.
func CatOpen(input, output *os.File) error {
	in, inErr := input.Stat()
	if out, err := output.Stat(); inErr == nil && err == nil && os.SameFile(in, out) && out.Mode().IsRegular() && out.Size() > 0 {
		return errIsOutput
	}
	_, err := io.Copy(output, input)
	return err
}
