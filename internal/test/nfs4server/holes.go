package nfs4server

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
	"golang.org/x/sys/unix"

	"rdmafs/internal/server/export"
)

// The modes of fallocate(2) for ALLOCATE and DEALLOCATE.
const (
	reserve = 0
	punch   = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
)

// openLocal searches the directory for the current file, because an export knows nothing of holes and lends no descriptor.
func (c *compound) openLocal(o *export.Object, id v4.Stateid4, access uint32) (*os.File, error) {
	var found string
	walked := filepath.WalkDir(c.dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil && info.Sys().(*syscall.Stat_t).Ino == o.Attr.FileID {
			found = path
			return fs.SkipAll
		}
		return nil
	})
	if err := cmp.Or(c.permit(id, c.current, access), mayOpen(o, access), walked); err != nil {
		return nil, err
	}
	if access == v4.OPEN4_SHARE_ACCESS_WRITE {
		return os.OpenFile(found, os.O_WRONLY, 0)
	}
	return os.Open(found)
}

func (c *compound) seek(o *export.Object, args *v4.Seek4args) (result, error) {
	file, err := c.openLocal(o, args.SaStateid, v4.OPEN4_SHARE_ACCESS_READ)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	whence := unix.SEEK_DATA
	if args.SaWhat == v4.NFS4_CONTENT_HOLE {
		whence = unix.SEEK_HOLE
	}
	offset, err := file.Seek(int64(args.SaOffset), whence)
	return &v4.SeekRes4{SrEof: uint64(offset) >= o.Attr.Size, SrOffset: uint64(offset)}, err
}

func (c *compound) fallocate(o *export.Object, id v4.Stateid4, mode uint32, offset, length uint64) error {
	file, err := c.openLocal(o, id, v4.OPEN4_SHARE_ACCESS_WRITE)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Fallocate(int(file.Fd()), mode, int64(offset), int64(length))
}
