package mounts

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Beneath is the directory that a mount covers. Its methods do nothing if it is nil.
type Beneath struct{ dir *os.File }

// A barred directory lacks its owner's right to write. The sticky bit tells it from one that the owner made so.
const barMask, barred = unix.S_IWUSR | unix.S_ISVTX, unix.S_ISVTX

// OpenBeneath opens a canonical mount point before it is covered, and undoes Bar. It returns nil if it may not be read.
func OpenBeneath(dir string) *Beneath {
	if under, _ := entryHolding(dir); under.FSType == "autofs" {
		return nil // Opening it would ask for the very mount that is being made.
	}
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	b := &Beneath{file}
	b.swapMode(barred, unix.S_IWUSR)
	return b
}

// Names returns up to so many of the names in it.
func (b *Beneath) Names(most int) []string {
	if b == nil {
		return nil
	}
	names, _ := b.dir.Readdirnames(most)
	slices.Sort(names)
	return names
}

// Bar keeps this user's programs from making files in it, until it is next mounted on. It reports whether it did: no mode stops root.
func (b *Beneath) Bar() bool {
	return b != nil && os.Geteuid() != 0 && b.swapMode(unix.S_IWUSR, barred)
}

func (b *Beneath) swapMode(from, to uint32) bool {
	var info unix.Stat_t
	fd := int(b.dir.Fd())
	return unix.Fstat(fd, &info) == nil && info.Uid == uint32(os.Geteuid()) && info.Mode&barMask == from &&
		unix.Fchmod(fd, info.Mode&^(unix.S_IFMT|barMask)|to) == nil
}

// Close lets go of it.
func (b *Beneath) Close() {
	if b != nil {
		_ = b.dir.Close()
	}
}
