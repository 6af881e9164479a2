package fscases

import (
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

func (p pair) seek(file *os.File, offset int64, whence int) int64 {
	p.Helper()
	found, err := file.Seek(offset, whence)
	p.must(err)
	return found
}

var extraCases = []testCase{
	{"programs fall back from what the server lacks", 0, func(p pair) {
		rig.WriteFile(p, p.a("f"), rig.Noise(1, 200_000))
		rig.Shell(p, p.a(""), "truncate -s 1M f; cp -a --sparse=auto f copy; fallocate --posix -l 100000 reserved; ls -l >/dev/null")
		rig.Shell(p, p.b(""), "cmp f copy; test $(stat -c %s reserved) = 100000")
		_, err := unix.Getxattr(p.a("f"), "security.selinux", nil)
		rig.WantError(p, err, syscall.EOPNOTSUPP)
		size, err := unix.Listxattr(p.a("f"), make([]byte, 100))
		p.must(err)
		rig.Want(p, "the size of the list of extended attributes", size, 0)
	}},
	{"extended attributes", Xattrs, func(p pair) {
		rig.WriteFile(p, p.a("f"), "")
		value, got := rig.Noise(1, 900), make([]byte, 4096)
		p.must(unix.Setxattr(p.a("f"), "user.origin", value, unix.XATTR_CREATE))
		rig.WantError(p, unix.Setxattr(p.b("f"), "user.origin", value, unix.XATTR_CREATE), syscall.EEXIST)
		rig.WantError(p, unix.Setxattr(p.b("f"), "user.absent", value, unix.XATTR_REPLACE), syscall.ENODATA)
		size, err := unix.Getxattr(p.b("f"), "user.origin", nil)
		p.must(err)
		_, err = unix.Getxattr(p.b("f"), "user.origin", got[:size-1])
		rig.WantError(p, err, syscall.ERANGE)
		_, err = unix.Getxattr(p.b("f"), "user.origin", got)
		p.must(err)
		rig.WantBytes(p, got[:size], value)
		size, err = unix.Listxattr(p.b("f"), got)
		p.must(err)
		rig.WantText(p, string(got[:size]), "user.origin\x00")
		p.must(unix.Removexattr(p.b("f"), "user.origin"))
		_, err = unix.Getxattr(p.a("f"), "user.origin", got)
		rig.WantError(p, err, syscall.ENODATA)
	}},
	{"holes are found, punched and filled", Extras, func(p pair) {
		const block = 64 << 10
		file, data := rig.Open(p, p.a("f"), os.O_RDWR|os.O_CREATE), rig.Noise(1, 3*block)
		rig.WriteAt(p, file, block, data)
		rig.Want(p, "the first data", p.seek(file, 0, unix.SEEK_DATA), block)
		p.must(unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 2*block, block))
		rig.Want(p, "the next hole", p.seek(file, block, unix.SEEK_HOLE), 2*block)
		_, err := file.Seek(4*block, unix.SEEK_DATA)
		rig.WantError(p, err, syscall.ENXIO)
		p.must(unix.Fallocate(int(file.Fd()), 0, 4*block, block))
		rig.WantError(p, unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_ZERO_RANGE, 0, block), syscall.EOPNOTSUPP)
		p.must(unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, block))
		rig.WantError(p, unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, 5*block+1), syscall.EOPNOTSUPP)
		hole := make([]byte, block)
		want := slices.Concat(hole, data[:block], hole, data[2*block:], hole)
		rig.WantFile(p, p.a("f"), want)
		rig.WantFile(p, p.b("f"), want)
	}},
	{"a copy of a range sees unsent data on both sides", 0, func(p pair) {
		source, target := rig.Open(p, p.a("source"), os.O_RDWR|os.O_CREATE), rig.Open(p, p.a("target"), os.O_RDWR|os.O_CREATE)
		rig.WriteAt(p, source, 0, "0123456789")
		rig.WriteAt(p, target, 0, "abcdef")
		for _, from := range []*os.File{source, target} {
			_, err := unix.CopyFileRange(int(from.Fd()), new(int64(1)), int(target.Fd()), new(int64(4)), 3, 0)
			p.must(err)
			rig.WantFile(p, p.a("target"), map[*os.File]string{source: "abcd123", target: "abcdbcd"}[from])
		}
	}},
}
