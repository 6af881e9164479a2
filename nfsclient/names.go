package nfsclient

import (
	"context"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
)

// Stat describes what a name stands for. The result's Sys is a [*syscall.Stat_t] with the server's ids.
func (c *Client) Stat(ctx context.Context, name string) (fs.FileInfo, error) {
	return c.stat(ctx, "stat", name, followLink)
}

// Lstat is Stat, but describes a symbolic link itself.
func (c *Client) Lstat(ctx context.Context, name string) (fs.FileInfo, error) {
	return c.stat(ctx, "lstat", name, lastLink(strings.HasSuffix(name, "/")))
}

func (c *Client) stat(ctx context.Context, op, name string, last lastLink) (info fs.FileInfo, err error) {
	err = c.runOn(ctx, op, name, func(ctx context.Context) error {
		return c.atExisting(ctx, name, last, func(p *place) error {
			info = newInfo(name, p.Attr)
			return nil
		})
	})
	return info, err
}

// ReadLink returns the target of a symbolic link.
func (c *Client) ReadLink(ctx context.Context, name string) (target string, err error) {
	err = c.runOn(ctx, "readlink", name, func(ctx context.Context) error {
		return c.atExisting(ctx, name, keepLink, func(p *place) (err error) {
			if p.Attr.Type != nfs.Symlink {
				return syscall.EINVAL
			}
			target, err = c.ops.ReadLink(ctx, nil, p.Handle)
			return err
		})
	})
	return target, err
}

// runChange is run for a call that changes the export.
func (c *Client) runChange(ctx context.Context, work func(context.Context) error) error {
	return c.run(ctx, func(ctx context.Context) error {
		if c.readOnly {
			return syscall.EROFS
		}
		return work(ctx)
	})
}

// Mkdir makes a directory, with perm less the process's umask. On version 4.2 a default ACL overrules the umask.
func (c *Client) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	return pathError("mkdir", name, c.make(ctx, name, nfs.NewObject{Type: nfs.Directory, Mode: modeOf(perm), Umask: umask()}))
}

// Symlink makes name a symbolic link to target.
func (c *Client) Symlink(ctx context.Context, target, name string) error {
	var err error
	switch {
	case target == "":
		err = syscall.ENOENT
	case strings.ContainsRune(target, 0):
		err = syscall.EINVAL
	case len(target) > nfs.MaxPath:
		err = syscall.ENAMETOOLONG
	default:
		err = c.make(ctx, name, nfs.NewObject{Type: nfs.Symlink, Mode: nfs.Mode(fs.ModePerm), Target: target})
	}
	return linkError("symlink", target, name, err)
}

func umask() nfs.Mode { return modeOf(process.Umask()) }

func (c *Client) make(ctx context.Context, name string, object nfs.NewObject) error {
	return c.runChange(ctx, func(ctx context.Context) error {
		return c.at(ctx, name, keepLink, func(p *place) error {
			switch {
			case p.exists():
				return syscall.EEXIST
			case p.slashed && object.Type != nfs.Directory:
				return syscall.ENOENT
			}
			_, _, err := c.ops.Make(ctx, nil, p.name, object)
			return err
		})
	})
}

// Remove removes a file, a symbolic link or an empty directory.
func (c *Client) Remove(ctx context.Context, name string) error {
	return pathError("remove", name, c.runChange(ctx, func(ctx context.Context) error {
		return c.atExisting(ctx, name, keepLink, func(p *place) error {
			if p.name.Dir == "" {
				return syscall.EINVAL
			}
			_, err := c.ops.Remove(ctx, nil, p.name, p.Attr.Type == nfs.Directory)
			return err
		})
	}))
}

// Rename gives something a new name, and atomically replaces what had that name, as rename(2) does.
func (c *Client) Rename(ctx context.Context, oldName, newName string) error {
	return linkError("rename", oldName, newName, c.runChange(ctx, func(ctx context.Context) error {
		return c.atExisting(ctx, oldName, keepLink, func(from *place) error {
			to, err := c.resolve(ctx, newName, keepLink)
			if err == nil {
				err = checkRename(from, to)
			}
			if err == nil {
				_, _, err = c.ops.Rename(ctx, nil, from.name, to.name)
			}
			return err
		})
	}))
}

// checkRename finds the errors for which the server has no word of their own (RFC 8881 §18.26.3).
func checkRename(from, to *place) error {
	movesDir := from.Attr.Type == nfs.Directory
	switch {
	case from.name.Dir == "" || to.name.Dir == "":
		return syscall.EINVAL
	case !movesDir && to.Attr.Type == nfs.Directory:
		return syscall.EISDIR
	case !movesDir && to.slashed, movesDir && to.exists() && to.Attr.Type != nfs.Directory:
		return syscall.ENOTDIR
	}
	return nil
}

func linkError(op, oldName, newName string, err error) error {
	if err == nil {
		return nil
	}
	return &os.LinkError{Op: op, Old: oldName, New: newName, Err: err}
}

// Chmod sets the permission, set-id and sticky bits.
func (c *Client) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return c.setAttr(ctx, "chmod", name, nfs.SetAttr{Mode: new(modeOf(mode))})
}

// Chtimes sets the times of last access and modification. A zero time is left as it is.
func (c *Client) Chtimes(ctx context.Context, name string, atime, mtime time.Time) error {
	return c.setAttr(ctx, "chtimes", name, nfs.SetAttr{Atime: setTime(atime), Mtime: setTime(mtime)})
}

func setTime(t time.Time) *nfs.SetTime {
	if t.IsZero() {
		return nil
	}
	return &nfs.SetTime{Time: nfs.Time{Seconds: t.Unix(), Nanoseconds: uint32(t.Nanosecond())}}
}

func (c *Client) setAttr(ctx context.Context, op, name string, change nfs.SetAttr) error {
	return pathError(op, name, c.runChange(ctx, func(ctx context.Context) error {
		return c.atExisting(ctx, name, followLink, func(p *place) error {
			_, err := c.ops.SetAttr(ctx, nil, p.Handle, change)
			return err
		})
	}))
}
