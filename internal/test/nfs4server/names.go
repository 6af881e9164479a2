package nfs4server

import (
	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
	"rdmafs/internal/server/export"
	"rdmafs/internal/xdr"
)

func changeInfo(wcc export.WCC) v4.ChangeInfo4 {
	if wcc.Before == nil || wcc.After == nil {
		return v4.ChangeInfo4{}
	}
	return v4.ChangeInfo4{Atomic: true, Before: change(wcc.Before), After: change(wcc.After)}
}

func (c *compound) lookup(dir *export.Object, name string) error {
	entry, err := dir.Lookup(name)
	c.current = entry.Handle
	return err
}

func (c *compound) create(dir *export.Object, args *v4.Create4args) (result, error) {
	settings, err := decodeSettings(args.Createattrs)
	if err != nil {
		return nil, err
	}
	spec := export.NewObject{Type: nfs.FileType(args.Objtype.GetType()), Attr: settings}
	if link, ok := args.Objtype.(*v4.Createtype4_NF4LNK); ok {
		spec.Target = string(link.Linkdata)
	} else if spec.Type == nfs.Regular { // OPEN makes those (RFC 8881 §18.4.3).
		return nil, failure(v4.NFS4ERR_BADTYPE)
	}
	entry, wcc, err := dir.Create(args.Objname, spec)
	c.current = entry.Handle
	return &v4.Create4resok{Cinfo: changeInfo(wcc), Attrset: args.Createattrs.Attrmask}, err
}

func remove(dir *export.Object, name string) (result, error) {
	entry, err := dir.Lookup(name)
	if err != nil {
		return nil, err
	}
	wcc, err := dir.Remove(name, entry.Attr.Type == nfs.Directory)
	return &v4.Remove4resok{Cinfo: changeInfo(wcc)}, err
}

func (c *compound) rename(to *export.Object, args *v4.Rename4args) (result, error) {
	return c.with(c.saved, func(from *export.Object) (result, error) {
		source, target, err := from.Rename(args.Oldname, to, args.Newname)
		return &v4.Rename4resok{SourceCinfo: changeInfo(source), TargetCinfo: changeInfo(target)}, err
	})
}

func (c *compound) link(dir *export.Object, name string) (result, error) {
	return c.with(c.saved, func(file *export.Object) (result, error) {
		wcc, err := dir.Link(file, name)
		return &v4.Link4resok{Cinfo: changeInfo(wcc)}, err
	})
}

// reservedCookies keeps the filesystem's offsets clear of 1 and 2, and readDir leaves out the dots (RFC 8881 §18.23.3).
const reservedCookies = 2

func (s *server) readDir(dir *export.Object, args *v4.Readdir4args) (result, error) {
	listing := &v4.Readdir4resok{}
	next, room := &listing.Reply.Entries, int(args.Maxcount)-listing.GetEncodedSizeBytes()
	end, err := dir.List(nfs.Cookie(max(args.Cookie, reservedCookies)-reservedCookies), true, func(found *nfs.DirEntry) bool {
		if found.Name == "." || found.Name == ".." || found.Handle == "" {
			return true
		}
		entry := &v4.Entry4{Cookie: uint64(found.Cookie) + reservedCookies, Name: found.Name, Attrs: s.describe(dir, found.Entry, args.AttrRequest)}
		if room -= xdr.Unit + entry.GetEncodedSizeBytes(); room >= 0 {
			*next, next = entry, &entry.Nextentry
		}
		return room >= 0
	})
	if err != nil {
		return nil, err
	}
	listing.Reply.Eof = end
	return listing, require(end || listing.Reply.Entries != nil, v4.NFS4ERR_TOOSMALL)
}
