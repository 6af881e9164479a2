package openfile

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"rdmafs/internal/mountfs/attr"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/process"
	"rdmafs/internal/vfs"
)

// These get and change the attributes of any object, in step with what it owes if it is an open file.

// Stat is stat(2). It first sends what has been written, so that the times include it.
func Stat(ctx context.Context, n *inode.Inode, who *nfs.Identity) (vfs.Stat, error) {
	for {
		if err := n.Await(ctx, inode.NeedWritten); err != nil {
			return vfs.Stat{}, err
		}
		c := contentOf(n)
		hadSillyName := c != nil && c.silly.Load() != nil
		stat, err := n.Attributes(ctx, who)
		// If its silly name went meanwhile, that may or may not show in the link count.
		if err != nil || !hadSillyName || c.silly.Load() != nil && c.removal.Load() == nil {
			return showAttributes(ctx, n, stat, err)
		}
	}
}

// showAttributes comes before attributes go to the kernel.
func showAttributes(ctx context.Context, n *inode.Inode, stat vfs.Stat, err error) (vfs.Stat, error) {
	if err == nil {
		AnnounceGrowth(ctx, n)
		if c := contentOf(n); c != nil {
			c.awaitDrops(ctx)
		}
	} else if n.OutlivesName(err) {
		return n.LastAttributes(nfs.SetAttr{}), nil
	}
	return stat, err
}

// SetAttr changes an object's attributes by call, or leaves that to its queue.
func SetAttr(ctx context.Context, n *inode.Inode, who *nfs.Identity, change nfs.SetAttr, call func() (nfs.Update, error)) (vfs.Stat, error) {
	if change.Size != nil && *change.Size > n.Mount.Limits.MaxFileSize {
		return vfs.Stat{}, syscall.EFBIG
	}
	var made *creation
	if c := contentOf(n); c != nil {
		if change.Atime != nil {
			c.unread.Store(nil)
		}
		made = c.creation.Load()
	}
	byCreator := made.isNewTo(who)
	if byCreator {
		if deferred, err := made.deferChange(ctx, change); deferred {
			return n.Stat(), err
		}
	}
	sent, err := Change(ctx, n, Effect(change.Size != nil), call)
	if err != nil {
		return vfs.Stat{}, err
	}
	if byCreator {
		made.noteAccepted(change)
	}
	if made != nil && change.UID != nil { // Its creator may no longer be its owner.
		made.over.Store(true)
	}
	stat := n.AttributesAfter(ctx, who, sent)
	if change.Size == nil {
		AnnounceGrowth(ctx, n)
		return stat, nil
	}
	// The kernel writes no page during a truncation, so it could drop none, and no growth can be announced now.
	if stat.Size > *change.Size { // Another client has extended the file since. The kernel would keep the pages that were cut off.
		stat.Size, stat.Fresh = *change.Size, 0
		n.Kernel.DoubtSize()
	}
	n.Kernel.Shown(stat.Size)
	return stat, nil
}

// Effect says whether a change reaches a file's data.
type Effect bool

// The effects.
const (
	KeepsData  Effect = false
	AltersData Effect = true
)

// Change makes a call that changes an object other than by writing to it.
func Change(ctx context.Context, n *inode.Inode, does Effect, call func() (nfs.Update, error)) (sent moment.Moment, _ error) {
	// Data sent, or sent again, after this change would undo it or be refused because of it.
	need := inode.NeedPublished
	if does == AltersData { // The kernel has written or dropped the pages itself, and holds back any others.
		need = inode.NeedCommitted
		n.Kernel.AddWriter()
		defer n.Kernel.RemoveWriter()
	}
	if err := cmp.Or(n.Await(ctx, need), n.Kernel.AwaitStores(ctx)); err != nil {
		return 0, err
	}
	sent = n.Mount.Calling(ctx)
	update, err := call()
	if errors.Is(err, syscall.EOPNOTSUPP) {
		return 0, err
	}
	if c := contentOf(n); c != nil && does == AltersData {
		c.lastWritten.Raise(n.Mount.Clock.Stamp())
		c.ahead.Invalidate()
	}
	if err != nil && ctx.Err() != nil && does == AltersData { // It goes on, though the kernel is told that it failed.
		n.Kernel.DoubtSize()
		n.DropData()
	}
	return sent, n.Record(attr.Reply{Update: update, Sent: sent, IsOurChange: true}, err)
}

// SetAttr changes the file's attributes.
func (f *File) SetAttr(ctx context.Context, change nfs.SetAttr) (vfs.Stat, error) {
	atOpen := change.Size != nil && change.Mtime != nil // Only O_TRUNC comes with a time.
	if change.Size != nil && !atOpen && f.mayBeRollback(ctx) {
		return f.refuseRollback(ctx, *change.Size)
	}
	stat, err := SetAttr(ctx, f.inode, f.who, change, func() (nfs.Update, error) { return f.opening.remote.SetAttr(ctx, change) })
	if atOpen && len(f.content.heldFiles()) > 1 { // The kernel sets the size to 0 when the open returns, whatever has been written meanwhile.
		f.inode.Kernel.DoubtSize()
	}
	return stat, err
}

// mayBeRollback reports whether a truncation may be the kernel's own. When a direct or asynchronous write fails, the kernel truncates
// the file to the size that it holds, however old, which would cut off what other clients have written. The request looks like ftruncate(2)'s.
func (f *File) mayBeRollback(ctx context.Context) bool {
	followsFailure, by := f.failed.Swap(false) && f.writesDirectly.Load(), vfs.TruncatorOf(ctx)
	return by == process.KernelTruncates || by == process.EitherTruncates && followsFailure
}

// refuseRollback gives EINTR unless the file has that size already. A program then tries again, and the kernel does not.
func (f *File) refuseRollback(ctx context.Context, size uint64) (vfs.Stat, error) {
	if err := f.inode.Revalidate(ctx, f.who); err != nil {
		return vfs.Stat{}, err
	}
	if stat := f.inode.Stat(); stat.Size == size {
		return stat, nil
	}
	return vfs.Stat{}, syscall.EINTR
}
