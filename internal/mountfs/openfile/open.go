package openfile

import (
	"context"
	"errors"
	"syscall"

	"rdmafs/internal/mountfs/attr"
	"rdmafs/internal/mountfs/inode"
	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/mountfs/namespace"
	"rdmafs/internal/mountfs/prefetch"
	"rdmafs/internal/mountfs/rights"
	"rdmafs/internal/mountfs/sources"
	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// maxCreateRaces bounds how often a creation may find another client's file, and lose it before it has checked and truncated it.
const maxCreateRaces = 100

// Open revalidates a regular file and opens it. Its arguments are those of vfs.FS.
func (fs *Files) Open(ctx context.Context, who *nfs.Identity, n *inode.Inode, flags int, secondTry bool) (f *File, err error) {
	size := n.Size()
	if !secondTry && namespace.MayBeReachedByLostName(n) {
		err = syscall.ESTALE
	} else {
		f, err = fs.openInode(ctx, who, n, flags)
	}
	n.Kernel.DropStaleAttributes() // Left to a second try, this would make the kernel ignore the reply to its lookup.
	if err != nil {
		return nil, err
	}
	if err := n.Kernel.AwaitStores(ctx); err != nil {
		f.Release()
		return nil, err
	}
	// sendfile(2) would pad the file to the size that the kernel holds, which only the reply to a lookup is sure to lower.
	if (n.Kernel.TakeCutShort() || n.Size() < size) && !secondTry && flags&syscall.O_TRUNC == 0 {
		f.Release()
		return nil, syscall.ESTALE
	}
	if f.content.mayHideData(n.Stat().Attr) {
		n.Kernel.DropAttributes()
	}
	if flags&syscall.O_TRUNC == 0 { // Or the kernel would forget it at once.
		n.Kernel.AnnounceGrowth(ctx, f.content)
	}
	return f, nil
}

// openInode waits for no page of the kernel's, so it may run during a READ.
func (fs *Files) openInode(ctx context.Context, who *nfs.Identity, n *inode.Inode, flags int) (*File, error) {
	m, began := fs.mount, fs.mount.Clock.Now()
	mode, _ := nfs.OpenModeOf(flags)
	onlyReads := mode == nfs.OpenRead && flags&syscall.O_DIRECT == 0
	if onlyReads {
		fs.Sources.FetchSiblings(ctx, n, who)
	}
	n.EverOpened.Store(true) // From here on, the open of a sibling would fetch it a second time.
	if err := m.Prefetch.Await(ctx, n.ID, prefetch.Data); err != nil {
		return nil, err
	}
	leave, err := fs.admitOpen(ctx, n)
	if err != nil {
		return nil, err
	}
	defer leave()

	var opened nfs.Opened
	var whole *sources.Snapshot
	before := n.Stat().Attr
	if onlyReads && !n.Kernel.Mappable() && sources.IsSmall(n) {
		opened, whole, err = fs.openSmall(ctx, who, n)
	} else if onlyReads && fs.mayOpenLate(ctx, n) {
		opened, err = fs.openLate(ctx, who, n)
	} else {
		opened, err = openWith(n, who, m.Calling(ctx), func() (nfs.Opened, error) { return m.Ops.Open(ctx, who, n.Handle, mode) })
	}
	// NFS-Ganesha reports a fault of its own if the file is removed during the call.
	if errors.Is(err, nfs.ErrServerFault) && (nfs.IsGone(n.Revalidate(ctx, who)) || n.Stat().Links == 0) {
		err = syscall.ESTALE
	}
	if err != nil {
		return nil, n.CheckStale(goneAsStale(err))
	}
	f := fs.newFile(n, opened.File, who, mode)
	f.small.begin(f, whole, opened.Keep, before)
	access := opened.Access
	if opened.Attr == nil {
		access, err = rights.AtOpen(ctx, n, who)
	}
	if err == nil {
		err = namespace.Confirm(ctx, n, who, began, f.content.silly.Load() != nil)
	}
	if err == nil {
		err = f.admit(ctx, access, flags)
	}
	if err == nil {
		err = f.small.secure(ctx, f)
	}
	if err == nil {
		err = f.comparePages(ctx)
	}
	if err != nil {
		f.Release()
		return nil, n.CheckStale(goneAsStale(err))
	}
	return f, nil
}

// goneAsStale is for a call on a handle, which some servers answer with ENOENT if the file has just been removed.
// Only after ESTALE does the kernel look at the path again, where there may be another file by now.
func goneAsStale(err error) error {
	if errors.Is(err, syscall.ENOENT) {
		return syscall.ESTALE
	}
	return err
}

// openWith opens a file by call, and takes in what the server said, if it was asked.
func openWith(n *inode.Inode, who *nfs.Identity, sent moment.Moment, call func() (nfs.Opened, error)) (nfs.Opened, error) {
	n.With(func(s *attr.State) { s.UnderDelegation = s.UnderDelegation && n.Mount.Ops.Delegated(n.Handle) })
	opened, err := call()
	if err == nil && opened.Attr != nil {
		rights.Note(n, who, opened.Access, opened.Attr, sent)
		n.With(func(s *attr.State) { s.UnderDelegation = true })
	}
	return opened, err
}

// Create opens a regular file by name, and makes it if it is absent. flags are those of open(2).
func (fs *Files) Create(ctx context.Context, who *nfs.Identity, name namespace.Name, perm, umask nfs.Mode, flags int) (entry vfs.Entry, f *File, err error) {
	for range maxCreateRaces {
		var overtaken bool
		if entry, f, overtaken, err = fs.createOnce(ctx, who, name, nfs.NewFile{Mode: perm, Umask: umask}, flags); !overtaken {
			break
		}
	}
	return entry, f, err
}

// createOnce says overtaken if it found a file, which was removed before it could be opened.
func (fs *Files) createOnce(ctx context.Context, who *nfs.Identity, name namespace.Name, spec nfs.NewFile, flags int) (_ vfs.Entry, _ *File, overtaken bool, _ error) {
	spec.Open, _ = nfs.OpenModeOf(flags)
	spec.Exclusive = flags&syscall.O_EXCL != 0
	var created nfs.Created
	n, entry, err := name.Add(ctx, who, &spec.Mode, &spec.Umask, func() (_ nfs.Entry, _ nfs.Update, isNew bool, err error) {
		created, err = fs.mount.Ops.Create(ctx, who, name.OnServer(), spec)
		return created.Entry, created.Dir, created.New, err
	})
	if !spec.Exclusive && errors.Is(err, syscall.EEXIST) {
		return vfs.Entry{}, nil, false, syscall.ESTALE // It is no regular file. The kernel starts again, and finds what is there.
	}
	if err != nil {
		return vfs.Entry{}, nil, false, err
	}
	f := fs.newFile(n, created.File, who, spec.Open)
	if created.New {
		noteCreation(f, flags)
	} else {
		entry.NameFresh = 0 // The kernel's lease would start only after the calls that follow.
		entry.Stat, err = f.admitExisting(ctx, flags)
	}
	if err == nil {
		err = f.comparePages(ctx)
	}
	if err == nil {
		err = n.Kernel.AwaitStores(ctx)
	}
	if err != nil {
		f.Release()
		n.Release(1)
		return vfs.Entry{}, nil, n.Kind == nfs.Regular && nfs.IsGone(err), goneAsStale(err)
	}
	return entry, f, false, nil
}

// admitExisting is admit for a file that another client made after the kernel had found its name free.
func (f *File) admitExisting(ctx context.Context, flags int) (vfs.Stat, error) {
	if f.inode.Kind != nfs.Regular {
		return vfs.Stat{}, syscall.ESTALE // The kernel starts again, and finds what is there.
	}
	access, err := rights.Ask(ctx, f.inode, f.who)
	if err == nil {
		err = f.admit(ctx, access, flags)
	}
	if err != nil {
		return vfs.Stat{}, err
	}
	return f.inode.Attributes(ctx, f.who)
}

// admit checks the opener's rights, and truncates the file if asked to.
func (f *File) admit(ctx context.Context, access nfs.Access, flags int) error {
	_, mask := nfs.OpenModeOf(flags)
	err := nfs.PermitFile(ctx, f.inode.Mount.Ops, f.who, f.inode.Handle, access, mask)
	if err != nil || flags&syscall.O_TRUNC == 0 {
		return err
	}
	// Unlike during ftruncate(2), the kernel goes on writing another open's mapped pages, and they would arrive after the truncation.
	if len(f.content.heldFiles()) > 1 {
		if err := f.content.Await(ctx, inode.NeedPublished); err != nil {
			return err
		}
	}
	_, err = f.SetAttr(ctx, nfs.SetAttr{Size: new(uint64(0)), Mtime: &nfs.SetTime{Now: true}})
	return err
}

// comparePages finds out whether the kernel may keep its pages. If not, no reader may be left to rely on them.
func (f *File) comparePages(ctx context.Context) error {
	f.inode.Mount.NoteOpen(f.inode)
	if f.version, f.keepPages = f.inode.Kernel.Version(); f.keepPages {
		return nil
	}
	f.content.ahead.Invalidate()
	return f.content.keepForReaders(ctx)
}
