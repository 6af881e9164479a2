package tree

import (
	"context"
	"slices"
	"strings"
	"sync"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// summary is the attributes that sync compares. It is small, since one directory may hold millions of files.
type summary struct {
	fileID, size uint64
	mtime        nfs.Time
	uid, gid     uint32
	mode         nfs.Mode
	kind         nfs.FileType
	// wasDated says that its time was set, and is not just that of its making.
	wasDated bool
}

func summarize(a *nfs.Attr) summary {
	return summary{a.FileID, sizeOrDevice(a), a.Mtime, a.UID, a.GID, a.Mode, a.Type, a.Mtime != a.Ctime}
}

// sizeOrDevice returns the number that tells two objects of one kind apart.
func sizeOrDevice(a *nfs.Attr) uint64 {
	switch a.Type {
	case nfs.Regular, nfs.Symlink:
		return a.Size
	case nfs.BlockDevice, nfs.CharDevice:
		return uint64(a.Device.Major)<<32 | uint64(a.Device.Minor)
	}
	return 0
}

// listed is a name in the destination.
type listed struct {
	name string
	summary
}

// listing is what a directory of the destination held before sync changed it.
type listing struct {
	// names is sorted. directories has the whole entries of those, whose handles are always needed.
	names       []*listed
	directories map[string]nfs.Entry

	mu sync.Mutex
	// claimed says which of names the source has too.
	claimed []bool
	// blocked has the files of the source that have to wait until a directory of their name may be deleted.
	blocked map[string]*engine.Node
}

// list reads a directory of the destination, and on the way removes the parts of dead copies if it may.
func (s *Site) list(ctx context.Context, dir *directory, tidies bool) (*listing, error) {
	l := &listing{directories: map[string]nfs.Entry{}, blocked: map[string]*engine.Node{}}
	for lister := (&engine.Lister{Ops: s.Ops, Dir: dir.Handle}); !lister.Ended; {
		items, err := lister.Next(ctx)
		if err != nil {
			return nil, err
		}
		if len(l.names) > maxListed {
			return nil, errLongListing
		}
		page := make([]listed, len(items)) // Only the pointers are copied as the listing grows.
		for i := range items {
			item := &items[i]
			page[i] = listed{strings.Clone(item.Name), summarize(&item.Attr)}
			l.names = append(l.names, &page[i])
			if item.Attr.Type == nfs.Directory {
				l.directories[item.Name] = item.Entry
			} else if tidies {
				s.tidy(ctx, dir, item)
			}
		}
	}
	dir.parts.allFound = true
	slices.SortFunc(l.names, func(a, b *listed) int { return strings.Compare(a.name, b.name) })
	l.names = slices.CompactFunc(l.names, func(a, b *listed) bool { return a.name == b.name }) // A directory that is changing may show a name twice.
	l.claimed = make([]bool, len(l.names))
	return l, nil
}

// claim notes that the source has a target's name, and tells the target what is there.
func (l *listing) claim(t *target) {
	i, found := slices.BinarySearchFunc(l.names, t.Name.Name, func(entry *listed, name string) int { return strings.Compare(entry.name, name) })
	if t.known = !found; !found {
		return
	}
	t.listed = l.names[i]
	t.old, t.known = l.directories[t.Name.Name]
	l.mu.Lock()
	defer l.mu.Unlock()
	l.claimed[i] = true
}

func (l *listing) block(n *engine.Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blocked[n.Name] = n
}

// extraneous returns the names that are to go. It is for when the source's entries have all been visited.
func (l *listing) extraneous() (files, directories []string) {
	for i, entry := range l.names {
		switch {
		case l.claimed[i] && l.blocked[entry.name] == nil:
		case entry.kind == nfs.Directory:
			directories = append(directories, entry.name)
		default:
			files = append(files, entry.name)
		}
	}
	return files, directories
}
