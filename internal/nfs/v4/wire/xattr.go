package wire

import (
	"strings"

	"rdmafs/internal/nfs"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

// The operations of RFC 8276 §8.4. Their keys lack the "user." that Linux puts first.

// GetXattr asks for a value. The operation takes no size, so the reply needs room for the largest.
func (c *Compound) GetXattr(key string, out *[]byte) {
	c.add(OpGetXattr, xdr.Unit+MaxXattr, func(r *rpc.Reply) { *out = append([]byte{}, r.Opaque(MaxXattr)...) }).String(key)
}

// SetXattr stores a value.
func (c *Compound) SetXattr(key string, value []byte, mode nfs.XattrMode, out *ChangeInfo) {
	e := c.mutate(OpSetXattr, changeInfoSize, out.decode)
	e.Uint32(uint32(mode))
	e.String(key)
	e.Opaque(value)
}

// RemoveXattr removes a value.
func (c *Compound) RemoveXattr(key string, out *ChangeInfo) {
	c.mutate(OpRemoveXattr, changeInfoSize, out.decode).String(key)
}

// Keys is a run of an object's keys. Cookie is the place after it.
type Keys struct {
	Keys   []string
	Cookie nfs.Cookie
	Last   bool
}

// ListXattrs asks for about size bytes of the keys after cookie.
func (c *Compound) ListXattrs(cookie nfs.Cookie, size int, out *Keys) {
	e := c.add(OpListXattrs, size+4*xdr.Unit, func(r *rpc.Reply) {
		*out = Keys{Cookie: nfs.Cookie(r.Uint64())}
		for range r.Length(len(r.Rest()) / xdr.Unit) {
			key := r.String(nfs.MaxName)
			if key == "" || strings.Contains(key, "\x00") {
				r.Failf("an extended attribute called %q", key)
				return
			}
			out.Keys = append(out.Keys, key)
		}
		if out.Last = r.Bool(); !out.Last && len(out.Keys) == 0 {
			r.Failf("a list of extended attributes that makes no progress")
		}
	})
	e.Uint64(uint64(cookie))
	e.Uint32(uint32(size))
}
