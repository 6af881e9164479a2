package tree

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

const (
	warmChunk = 4 << 20
	// keptAfter is the age from which a mount keeps a file on its disk, with a margin.
	keptAfter = 2100 * time.Millisecond
	// maxStreams bounds the large files that are read at once. They share what the mount may read ahead.
	maxStreams = 8
)

// Warmer reads files on a mount, for its caches to keep.
type Warmer struct {
	Complain     Complain
	Files, Bytes atomic.Int64
}

// Warm reads all below each location. toDisk says that their mount has a disk cache.
func (w *Warmer) Warm(ctx context.Context, locations []Location, toDisk bool) error {
	nowhere, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer nowhere.Close()
	pool, streams := engine.NewPool(), make(chan struct{}, maxStreams)
	var visit func(*Site, *engine.Node)
	visit = func(site *Site, n *engine.Node) {
		var err error
		switch {
		case n.Refusal != 0:
			err = n.Refusal
		case n.Attr.Type == nfs.Directory:
			err = pool.Each(ctx, site.Ops, n, func(child *engine.Node) { visit(site, child) })
		case n.Attr.Type == nfs.Symlink:
			_, err = site.Ops.ReadLink(ctx, nil, n.Handle)
		case n.Attr.Type == nfs.Regular:
			if n.Attr.Size > nfs.MaxTransfer {
				streams <- struct{}{}
				defer func() { <-streams }()
			}
			err = w.read(ctx, n, int(nowhere.Fd()), toDisk)
		}
		if err != nil {
			w.Complain("read", n.Path(), err)
		}
	}
	var group sync.WaitGroup
	defer group.Wait()
	for _, at := range locations {
		if n, _, err := at.find(ctx, engine.FollowLink); err != nil {
			w.Complain("read", at.Name, err)
		} else {
			pool.Go(&group, n.Attr.Type, func() { visit(at.Site, n) })
		}
	}
	return nil
}

func (w *Warmer) read(ctx context.Context, n *engine.Node, nowhere int, toDisk bool) error {
	if age := time.Since(n.Attr.Ctime.Time()); toDisk && age >= 0 {
		time.Sleep(keptAfter - age)
	}
	// O_DSYNC tells the mount that all of it is to be kept.
	fd, err := unix.Open(n.Path(), syscall.O_RDONLY|syscall.O_DSYNC|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if toDisk { // The mount would not hear of what the kernel has already.
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
	}
	for left := int64(n.Attr.Size); left > 0 && ctx.Err() == nil; {
		moved, err := unix.Sendfile(nowhere, fd, nil, warmChunk)
		if err == syscall.EINTR { //nolint:errorlint // It is a bare errno.
			continue
		} else if err != nil {
			return err
		} else if moved == 0 {
			break
		}
		left -= int64(moved)
		w.Bytes.Add(int64(moved))
	}
	w.Files.Add(1)
	return nil
}
