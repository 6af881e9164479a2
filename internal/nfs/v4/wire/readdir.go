package wire

import (
	"cmp"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/idmap"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

// What a listing asks about each entry, without details and with them.
var (
	plainListing    = Bitmap{}.With(AttrReadError, AttrFileID, AttrMountedOn)
	detailedListing = ObjectAttrs.With(AttrReadError, AttrHandle, AttrMountedOn)
)

// ReadDir asks for about size bytes of entries. With owners, they have their handles and attributes.
func (c *Compound) ReadDir(position nfs.Position, size int, owners *idmap.Map, out *nfs.Page) {
	wanted := plainListing
	if owners != nil {
		wanted = detailedListing
	}
	e := c.add(OpReadDir, size, func(r *rpc.Reply) {
		*out = nfs.Page{Verifier: nfs.Verifier(r.Uint64())}
		resume := position.Cookie
		for r.Bool() {
			entry := decodeEntry(&r.Decoder, wanted, owners)
			if nfs.ValidName(entry.Name) {
				out.Entries, resume = append(out.Entries, entry), entry.Cookie
			} else if entry.Name != "." && entry.Name != ".." {
				r.Failf("the name %q in a listing", entry.Name)
			}
		}
		if out.Last = r.Bool(); !out.Last && (resume == position.Cookie || resume == 0) {
			r.Failf("a listing that makes no progress")
		}
	})
	e.Uint64(uint64(position.Cookie))
	e.Uint64(uint64(position.Verifier))
	e.Uint32(uint32(size))
	e.Uint32(uint32(size))
	wanted.encode(e)
}

func decodeEntry(d *xdr.Decoder, wanted Bitmap, owners *idmap.Map) nfs.DirEntry {
	entry := nfs.DirEntry{Cookie: nfs.Cookie(d.Uint64()), Name: d.String(nfs.MaxName)}
	var attrs Attrs
	// One file's odd attributes cost only its own details.
	if attrs.decode(d, wanted, owners) == nil && attrs.Object() != nil && attrs.Handle != "" && attrs.ReadError == nfs.OK {
		entry.Entry = nfs.Entry{Handle: attrs.Handle, Attr: attrs.Attr}
	} else {
		// The server may give no number at all, and programs skip an entry whose number is 0.
		entry.Attr.FileID = cmp.Or(attrs.MountedOn, attrs.FileID, uint64(entry.Cookie))
	}
	return entry
}
