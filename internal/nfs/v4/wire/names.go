package wire

import (
	"strings"

	"rdmafs/internal/nfs"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

const changeInfoSize = 5 * xdr.Unit

// ChangeInfo is an object's change attribute on both sides of a mutation.
type ChangeInfo struct {
	Atomic        bool
	Before, After nfs.Change
}

func (i *ChangeInfo) decode(r *rpc.Reply) {
	*i = ChangeInfo{Atomic: r.Bool(), Before: nfs.Change(r.Uint64()), After: nfs.Change(r.Uint64())}
}

// Changed is what a compound learns of an object that it alters: from the operation, and from a GETATTR after it.
type Changed struct {
	Info  ChangeInfo
	Attrs Attrs
}

// Update vouches for Before only if nothing else changed the object, during the operation or after it.
func (c *Changed) Update() nfs.Update {
	update := nfs.Update{After: c.Attrs.Object()}
	if update.After != nil && c.Info.Atomic && c.Info.After == update.After.Change {
		update.Before, update.HasBefore = c.Info.Before, true
	}
	return update
}

// PutFH makes object the current handle.
func (c *Compound) PutFH(object nfs.Handle) { c.add(OpPutFH, 0, nil).String(string(object)) }

// PutRootFH makes the top of the server's namespace the current handle.
func (c *Compound) PutRootFH() { c.add(OpPutRootFH, 0, nil) }

// SaveFH makes the current handle the source of a later Link, Rename or Copy.
func (c *Compound) SaveFH() { c.add(OpSaveFH, 0, nil) }

// GetFH asks for the current handle.
func (c *Compound) GetFH(out *nfs.Handle) {
	c.found = out
	c.add(OpGetFH, xdr.Unit+maxHandle, func(r *rpc.Reply) { *out = decodeHandle(&r.Decoder) })
}

// Lookup makes a name in the current directory the current handle.
func (c *Compound) Lookup(name string) { c.add(OpLookup, 0, nil).String(name) }

// Create makes anything but a regular file, which becomes the current handle.
func (c *Compound) Create(name string, object nfs.NewObject, out *ChangeInfo) {
	e := c.mutate(OpCreate, changeInfoSize+maxBitmap, func(r *rpc.Reply) {
		out.decode(r)
		decodeBitmap(&r.Decoder)
	})
	e.Uint32(uint32(object.Type))
	switch object.Type {
	case nfs.Symlink:
		e.String(object.Target)
	case nfs.BlockDevice, nfs.CharDevice:
		e.Uint32(object.Device.Major)
		e.Uint32(object.Device.Minor)
	}
	e.String(name)
	setNewMode(object.Mode, object.Umask).encode(e)
}

// Link gives the saved object a name in the current directory.
func (c *Compound) Link(name string, out *ChangeInfo) {
	c.mutate(OpLink, changeInfoSize, out.decode).String(name)
}

// Remove removes a name of any kind of object.
func (c *Compound) Remove(name string, out *ChangeInfo) {
	c.mutate(OpRemove, changeInfoSize, out.decode).String(name)
}

// Rename moves a name from the saved directory to the current one.
func (c *Compound) Rename(from, to string, source, target *ChangeInfo) {
	e := c.mutate(OpRename, 2*changeInfoSize, func(r *rpc.Reply) {
		source.decode(r)
		target.decode(r)
	})
	e.String(from)
	e.String(to)
}

// ReadLink asks for a symbolic link's target.
func (c *Compound) ReadLink(out *string) {
	c.add(OpReadLink, xdr.Unit+xdr.Padded(nfs.MaxPath), func(r *rpc.Reply) {
		if *out = r.String(nfs.MaxPath); strings.Contains(*out, "\x00") {
			r.Failf("a link target with a zero byte in it")
		}
	})
}
