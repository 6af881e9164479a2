package tree

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// MakeDir is mkdir(2).
func (l Location) MakeDir(ctx context.Context, umask nfs.Mode) error {
	return l.At(ctx, l.Path, engine.KeepLink, func(p *engine.Place) error {
		switch {
		case p.Exists():
			return syscall.EEXIST
		case l.ReadOnly:
			return syscall.EROFS
		}
		if _, _, err := l.Ops.Make(ctx, nil, p.Name, nfs.NewObject{Type: nfs.Directory, Mode: 0o777, Umask: umask}); err != nil {
			return err
		}
		return l.syncDir(p.Name.Dir)
	})
}

// MakeDirs is `mkdir -p`. A directory that is there already, or that another client makes meanwhile, is no failure.
func (l Location) MakeDirs(ctx context.Context, umask nfs.Mode) error {
	err := l.MakeDir(ctx, umask)
	if parent := l.parent(); errors.Is(err, syscall.ENOENT) && parent.Path != l.Path {
		// The owner must be able to add to a parent, whatever the umask is.
		if err = parent.MakeDirs(ctx, umask&^(syscall.S_IWUSR|syscall.S_IXUSR)); err == nil {
			err = l.MakeDir(ctx, umask)
		}
	}
	if errors.Is(err, syscall.EEXIST) || errors.Is(err, syscall.ENOTDIR) { // The second is that of "link/".
		if p, findErr := l.Find(ctx, l.Path, engine.FollowLink); findErr == nil && p.Attr.Type == nfs.Directory {
			return nil
		}
	}
	return err
}

// parent is path.Dir without its cleaning, which would take "link/.." for ".".
func (l Location) parent() Location {
	switch slash := strings.LastIndexByte(strings.TrimRight(l.Path, "/"), '/'); slash {
	case -1:
		l.Path = "."
	case 0:
		l.Path = "/"
	default:
		l.Path = l.Path[:slash]
	}
	return l
}
