package cache

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

// Offsets in a listing are the server's cookies, so a listing resumes from any of them,
// whatever has been deleted meanwhile. "." and ".." get two that a 32-bit program can hold.
// A cookie that equals one of those is moved by displacement, to where no server is known to have any.
const (
	afterDot     = math.MaxInt32 - 0x2e2e01
	afterDotDot  = afterDot + 1
	displacement = math.MaxInt64 - math.MaxInt32
)

func followsDot(offset uint64) bool { return offset == afterDot || offset == afterDotDot }

func offsetOf(cookie nfs.Cookie) uint64 {
	if followsDot(uint64(cookie)) {
		return uint64(cookie) + displacement
	}
	return uint64(cookie)
}

func cookieAt(offset uint64) nfs.Cookie {
	switch {
	case followsDot(offset):
		return 0
	case followsDot(offset - displacement):
		return nfs.Cookie(offset - displacement)
	default:
		return nfs.Cookie(offset)
	}
}

// maxListedEntries bounds the entries in cached pages.
const maxListedEntries = 1 << 16

// page is a run of entries as one call returned them.
type page struct {
	nfs.Page
	dir   *directory
	start nfs.Cookie
	sent  moment
	// received is when the page was last known to be current, or 0 if it never was.
	received moment
}

// after returns the index of the entry that follows a cookie, or -1. Names can share a cookie,
// so it takes the one that a reader who has passed so many entries has seen last.
func (p *page) after(cookie nfs.Cookie, passed int) int {
	for i := passed; i > 0; i-- {
		if p.Entries[i-1].Cookie == cookie {
			return i
		}
	}
	if p.start == cookie {
		return 0
	}
	if at := slices.IndexFunc(p.Entries, func(e nfs.DirEntry) bool { return e.Cookie == cookie }); at >= 0 {
		return at + 1
	}
	return -1
}

// pageQueue holds the cached pages, oldest first.
type pageQueue struct {
	pages   []*page
	entries int
}

// add caches p, and drops the pages that are too many or were fetched before oldest.
func (q *pageQueue) add(p *page, oldest moment) {
	put(&p.dir.pages, p.start, p)
	q.pages = append(q.pages, p)
	q.entries += len(p.Entries) + 1
	for len(q.pages) > 0 && (q.entries > maxListedEntries || q.pages[0].sent < oldest) {
		old := q.pages[0]
		q.pages[0], q.pages = nil, q.pages[1:]
		q.entries -= len(old.Entries) + 1
		if old.dir.pages[old.start] == old {
			delete(old.dir.pages, old.start)
		}
	}
}

// listing is an open directory. It implements vfs.Dir.
type listing struct {
	fs   *filesystem
	node *node
	who  *nfs.Identity

	mu sync.Mutex
	// page is the one being read, which stays in use even if the directory changes.
	page *page
	// passed counts the page's entries that the reader has gone by.
	passed  int
	started bool
	// progress is since the last seek.
	progress nfs.Progress
}

// OpenDir revalidates a directory and opens it. It needs no closing.
func (fs *filesystem) OpenDir(ctx context.Context, who *nfs.Identity, id vfs.NodeID) (vfs.Dir, error) {
	n, err := fs.node(id)
	if err != nil {
		return nil, err
	}
	if n.dir == nil {
		return nil, syscall.ENOTDIR
	}
	access, err := fs.rightsAtOpen(ctx, who, n)
	if err == nil {
		err = fs.confirmNames(ctx, who, n)
	}
	if err == nil {
		err = access.Permit(n.kind, unix.R_OK)
	}
	if err != nil {
		return nil, err
	}
	fs.announce(n)
	fs.notices.drain(ctx)
	return &listing{fs: fs, node: n, who: who}, nil
}

// Read passes entries to take, from offset on, until it refuses one or a call to the server
// would be needed for more. None means the end. With lookups set, take gets each Entry that
// is known, and owns its reference if it accepts it. take must not call the filesystem.
func (d *listing) Read(ctx context.Context, offset uint64, lookups bool, take func(*vfs.DirEntry) bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if offset == 0 {
		if err := d.rewind(ctx); err != nil {
			return err
		}
	}
	cookie := cookieAt(offset)
	for taken := false; !taken; {
		entries, err := d.entriesAfter(ctx, cookie)
		if err != nil {
			return err
		}
		var full bool
		if taken, full = d.emit(offset, entries, lookups, take); full || len(entries) == 0 {
			break
		}
		cookie = entries[len(entries)-1].Cookie
	}
	return nil
}

// rewind makes a second pass see the directory as it is now, as rewinddir(3) promises.
func (d *listing) rewind(ctx context.Context) error {
	d.page = nil
	if again := d.started; !again || d.fs.settings.Load().NoCloseToOpen {
		d.started = true
		return nil
	}
	return d.fs.revalidate(ctx, d.who, d.node)
}

func (d *listing) entriesAfter(ctx context.Context, cookie nfs.Cookie) ([]nfs.DirEntry, error) {
	position := nfs.Position{Cookie: cookie}
	continues := false
	if p := d.page; p != nil {
		if d.passed = p.after(cookie, d.passed); d.passed >= 0 {
			if rest := p.Entries[d.passed:]; len(rest) > 0 || p.Last {
				return rest, nil
			}
			continues = true
		}
		if cookie != 0 {
			position.Verifier = p.Verifier
		}
	}
	// The progress counts only with the page, or a second try after a failure would look like a loop.
	progress := d.progress
	if !continues {
		progress = nfs.ProgressFrom(cookie)
	} else if err := progress.Advance(cookie); err != nil {
		return nil, err
	}
	p, err := d.fs.page(ctx, d.who, d.node, position)
	if errors.Is(err, nfs.ErrBadCookie) && cookie != 0 {
		p, err = d.findAgain(ctx, cookie)
	}
	if err != nil {
		return nil, err
	}
	d.page, d.passed, d.progress = p, 0, progress
	return p.Entries, nil
}

func (d *listing) findAgain(ctx context.Context, cookie nfs.Cookie) (*page, error) {
	position, err := nfs.FindAgain(cookie, func(position nfs.Position) (nfs.Page, error) {
		p, err := d.fs.fetchPage(ctx, d.who, d.node, position)
		if err != nil {
			return nfs.Page{}, err
		}
		return p.Page, nil
	})
	if err != nil {
		return nil, err
	}
	return d.fs.fetchPage(ctx, d.who, d.node, position)
}

// page returns a cached page while the directory is unchanged and the page's attributes
// are fresh. Fetching it again costs one call; refreshing each entry would cost hundreds.
func (fs *filesystem) page(ctx context.Context, who *nfs.Identity, dir *node, position nfs.Position) (*page, error) {
	var p *page
	locked(&fs.mu, func() { p = dir.dir.pages[position.Cookie] })
	if p != nil && fs.now() < p.sent.add(fs.settings.Load().FileAttributes.Min) {
		return p, nil
	}
	return fs.fetchPage(ctx, who, dir, position)
}

func (fs *filesystem) fetchPage(ctx context.Context, who *nfs.Identity, dir *node, position nfs.Position) (*page, error) {
	sent := fs.now()
	listed, err := fs.ops.ReadDir(ctx, who, dir.handle, position)
	if err != nil {
		return nil, fs.checkStale(dir, err)
	}
	if slices.ContainsFunc(listed.Entries, func(e nfs.DirEntry) bool { return e.Cookie == 0 || followsDot(uint64(e.Cookie)-displacement) }) {
		return nil, fmt.Errorf("the server's listing leads back to its start: %w", syscall.ELOOP)
	}
	p := &page{Page: listed, dir: dir.dir, start: position.Cookie, sent: sent}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.mergeRead(dir, listed.Dir, sent) {
		p.received = fs.now()
		fs.pages.add(p, p.received.add(-fs.settings.Load().FileAttributes.Min))
	}
	return p, nil
}

// emit reports whether take accepted any entry, and whether it refused one.
func (d *listing) emit(offset uint64, entries []nfs.DirEntry, lookups bool, take func(*vfs.DirEntry) bool) (taken, full bool) {
	fs := d.fs
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, dot := range d.dots(offset) {
		if !take(&dot) {
			return taken, true
		}
		taken = true
	}
	lookups = lookups && d.page.received > d.node.dir.changed
	now := fs.now()
	var out vfs.DirEntry
	for i := range entries {
		listed := &entries[i]
		if d.page.conceals(listed.Name) {
			d.passed++
			continue
		}
		attr := &listed.Attr
		if listed.Handle == "" {
			attr = &nfs.Attr{FSID: d.node.attr.FSID, FileID: listed.Attr.FileID}
		}
		out = vfs.DirEntry{Name: listed.Name, Inode: fs.inodes.of(attr), Type: attr.Type, Next: offsetOf(listed.Cookie)}
		var n *node
		if lookups && listed.Handle != "" {
			n = fs.intern(listed.Entry, d.page.sent)
			out.Entry = fs.handOut(link{d.node, listed.Name}, binding{node: n, listed: true}, true, now)
		}
		if !take(&out) {
			if n != nil {
				fs.unreference(n, 1)
			}
			return taken, true
		}
		taken = true
		d.passed++
	}
	return taken, false
}

// dots returns those of "." and ".." that come after offset. The caller holds fs.mu.
func (d *listing) dots(offset uint64) []vfs.DirEntry {
	if offset != 0 && offset != afterDot {
		return nil
	}
	parent := d.node
	if len(d.node.names) > 0 {
		parent = d.node.names[len(d.node.names)-1].parent
	}
	dots := []vfs.DirEntry{
		{Name: ".", Inode: d.fs.inodes.of(&d.node.attr), Type: nfs.Directory, Next: afterDot},
		{Name: "..", Inode: d.fs.inodes.of(&parent.attr), Type: nfs.Directory, Next: afterDotDot},
	}
	if offset == afterDot {
		return dots[1:]
	}
	return dots
}
