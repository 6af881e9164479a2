package mounts

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/userns"
)

// Bar says for how long a directory's owner is kept from making files in it.
//
// All nodes that share the directory must agree on that, whatever its filesystem, so it is written in the attributes.
// A barred directory lacks its owner's right to write, and the sticky bit tells it from one that the owner made so.
// The bar ends with the next mount only if the last change to the directory set its mtime, which then equals its ctime.
type Bar int

// A run bars ForGood, since it cannot know of the runs on other nodes.
const (
	NoBar Bar = iota
	UntilNextMount
	ForGood
)

const barBits, barredMode, openMode = unix.S_IWUSR | unix.S_ISVTX, unix.S_ISVTX, unix.S_IWUSR

// Bar returns the bar that it has now.
func (b *Beneath) Bar() Bar {
	info, ok := b.stat()
	switch {
	case !ok || !IsBarred(info.Mode):
		return NoBar
	case info.Mtime == info.Ctime:
		return UntilNextMount
	default:
		return ForGood
	}
}

// Raise sets a bar, unless one that lasts as long is there, and reports whether it did.
// It cannot where the directory is root's, whom no mode stops, or is not this user's to change, or is sticky or read-only by its owner's choice.
func (b *Beneath) Raise(bar Bar) bool {
	if bar == NoBar || b.Bar() >= bar || !b.setBarBits(barredMode) {
		return false
	}
	if bar == UntilNextMount {
		b.setMtime(unix.Timespec{Nsec: unix.UTIME_NOW})
	} else if info, ok := b.stat(); ok && info.Mtime == info.Ctime {
		b.setMtime(unix.Timespec{Sec: info.Mtime.Sec - 1}) // The filesystem's clock has not moved on yet.
	}
	return true
}

// Lift takes away a bar that lasts no longer than upTo, and returns the one that it took.
func (b *Beneath) Lift(upTo Bar) Bar {
	if bar := b.Bar(); bar != NoBar && bar <= upTo && b.setBarBits(openMode) {
		return bar
	}
	return NoBar
}

// ExplainBar tells the user of a bar that lasts UntilNextMount.
func ExplainBar(dir string) string {
	return fmt.Sprintf("so that nothing meant for the server lands there, %s is read-only until the next mount or `chmod u+w,-t %[1]s`", dir)
}

// Admits reports whether an ordinary user of the mount could make files in the directory.
func (b *Beneath) Admits(mount Mount) bool {
	info, ok := b.stat()
	if !ok {
		return false
	}
	toOwner := info.Mode&unix.S_IWUSR != 0 && !isRoot(info.Uid)
	toOthers := info.Mode&unix.S_IWOTH != 0 || info.Mode&unix.S_IWGRP != 0 && info.Gid != 0
	switch {
	case mount.AllowOther:
		return toOwner || toOthers
	case info.Uid == mount.Owner:
		return toOwner
	default:
		return toOthers && !isRoot(mount.Owner)
	}
}

// isContested reports whether a refusal to write may be the work of another node's bar, and so worth another try.
func (b *Beneath) isContested() bool {
	info, ok := b.stat()
	return ok && info.Uid == uint32(os.Geteuid()) && takesBar(info)
}

func takesBar(info unix.Statx_t) bool {
	return !isRoot(info.Uid) && (info.Mode&barBits == openMode || info.Mode&barBits == barredMode)
}

// isRoot is false for the root of an ordinary user's namespace.
func isRoot(uid uint32) bool {
	outside, mapped := userns.Users().Outside(uid)
	return mapped && outside == 0
}

func (b *Beneath) stat() (info unix.Statx_t, ok bool) {
	if b == nil {
		return info, false
	}
	info, err := statFresh(b.fd(), "")
	return info, err == nil
}

func (b *Beneath) setBarBits(bits uint16) bool {
	info, ok := b.stat()
	return ok && takesBar(info) && unix.Fchmod(b.fd(), uint32(info.Mode&^(unix.S_IFMT|barBits)|bits)) == nil
}

func (b *Beneath) setMtime(mtime unix.Timespec) {
	_ = unix.UtimesNanoAt(b.fd(), ".", []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}, 0)
}

// IsBarred reports whether a directory's mode is that of a mount point whose mount has ended.
func IsBarred(mode uint16) bool { return mode&barBits == barredMode }

// Unbarred returns the mode that such a directory had before.
func Unbarred(mode uint16) uint16 { return mode&^barBits | openMode }
