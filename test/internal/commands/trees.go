// Package commands holds the tests of the commands on paths that run against every server.
package commands

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"rdmafs/internal/test/rig"
)

// plant fills dir with a random tree.
func plant(t *testing.T, r *rapid.T, dir string, has Features) {
	modes := []uint32{0o755, 0o700, 0o1777}
	if has.SetID {
		modes = append(modes, 0o2775, 0o4711)
	}
	dirs, files, all := []string{dir}, []string{}, []string{dir}
	for i := range rapid.IntRange(1, 25).Draw(r, "entries") {
		name := rapid.SampledFrom([]string{"a", ".hidden", "with space", "new\nline", "-dash", "é:ü", strings.Repeat("long", 60)}).Draw(r, "name")
		path := filepath.Join(rapid.SampledFrom(dirs).Draw(r, "parent"), fmt.Sprint(name, i))
		switch kind := rapid.SampledFrom([]string{"file", "file", "sparse", "dir", "symlink", "link", "fifo"}).Draw(r, "kind"); {
		case kind == "dir":
			rig.Must(t, os.Mkdir(path, 0o755))
			dirs = append(dirs, path)
		case kind == "symlink":
			rig.Must(t, os.Symlink(rapid.SampledFrom([]string{"/etc/passwd", "..", "nowhere"}).Draw(r, "target"), path))
		case kind == "link" && len(files) > 0:
			rig.Must(t, os.Link(rapid.SampledFrom(files).Draw(r, "linked"), path))
		case kind == "fifo":
			rig.Must(t, syscall.Mkfifo(path, 0o644))
		case kind == "sparse":
			f := rig.Open(t, path, os.O_WRONLY|os.O_CREATE)
			rig.WriteAt(t, f, rapid.Int64Range(0, 6<<20).Draw(r, "offset"), "data")
			rig.Must(t, f.Truncate(8<<20))
			rig.Must(t, f.Close())
		default:
			rig.WriteFile(t, path, rig.Noise(byte(i), rapid.SampledFrom([]int{0, 1, 4097, 128 << 10, 1<<20 + 3}).Draw(r, "size")))
			files = append(files, path)
		}
		all = append(all, path)
	}
	for _, path := range slices.Backward(all) {
		info, err := os.Lstat(path)
		rig.Must(t, err)
		if has.Xattrs && (info.IsDir() || info.Mode().IsRegular()) && rapid.Bool().Draw(r, "xattr") {
			rig.Must(t, unix.Setxattr(path, "user.note", []byte(info.Name()[:1]), 0))
		}
		if os.Getuid() == 0 && rapid.Bool().Draw(r, "owned") {
			rig.Must(t, os.Lchown(path, 4242, 4243))
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			rig.Must(t, syscall.Chmod(path, rapid.SampledFrom(modes).Draw(r, "mode")))
		}
		when := unix.NsecToTimespec(time.Unix(1e9, rapid.Int64Range(0, 1e17).Draw(r, "time")).UnixNano())
		rig.Must(t, unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW))
	}
}

// describe returns all that cp -a keeps of a tree. Files are told apart by the first name of each.
func describe(t site, dir string) (lines []string) {
	t.Helper()
	firstNames := map[uint64]string{}
	rig.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		rig.Must(t, err)
		stat, name := info.Sys().(*syscall.Stat_t), strings.TrimPrefix(path, dir)
		if _, seen := firstNames[stat.Ino]; !seen {
			firstNames[stat.Ino] = name
		}
		target, _ := os.Readlink(path)
		if target != "" && t.NoLinkTimes {
			stat.Mtim = syscall.Timespec{}
		}
		note := make([]byte, 8)
		n, _ := unix.Lgetxattr(path, "user.note", note)
		line := fmt.Sprintf("%q %o %d:%d %v is %q %q %q", name, stat.Mode, stat.Uid, stat.Gid, stat.Mtim, firstNames[stat.Ino], target, note[:max(n, 0)])
		if info.Mode().IsRegular() {
			data, err := os.ReadFile(path)
			rig.Must(t, err)
			line += fmt.Sprintf(" %d %x, with holes: %v", len(data), crc32.ChecksumIEEE(data), stat.Blocks*512 < info.Size()/2)
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

// copiesLikeCoreutils sends random trees up, across and down again.
func copiesLikeCoreutils(s site) {
	for seed := range 4 {
		dir := s.TempDir()
		rig.Must(s, os.Mkdir(dir+"/tree", 0o755))
		rapid.Custom(func(r *rapid.T) bool { plant(s.T, r, dir+"/tree", s.Features); return true }).Example(seed)
		rig.Shell(s, dir, "cp -a tree theirs")
		up, across := s.at(fmt.Sprint("up", seed)), s.at(fmt.Sprint("across", seed))
		s.must("cp", "-a", dir+"/tree", up)
		s.must("cp", "-a", up, across)
		s.must("cp", "-a", across, dir+"/ours")
		s.must("cp", "-a", dir+"/tree", dir+"/local")
		s.must("cp", "-au", across+"/.", dir+"/ours")
		for _, copied := range []string{"ours", "local"} {
			if diff := cmp.Diff(describe(s, dir+"/theirs"), describe(s, dir+"/"+copied)); diff != "" {
				s.Fatalf("seed %d: -coreutils +%s:\n%s", seed, copied, diff)
			}
		}
		s.must("rm", "-r", up, across, dir+"/ours")
		rig.Want(s, "what is left", s.must("ls", "-A", s.at("")), "")
	}
}
