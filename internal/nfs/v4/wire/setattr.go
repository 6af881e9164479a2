package wire

import (
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/idmap"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

// The values of time_how4.
const (
	serverTime = iota
	clientTime
)

// Settings is a fattr4 to send.
type Settings struct {
	which  Bitmap
	values xdr.Encoder
}

// Set encodes a change of attributes. owners is needed only if it has a UID or a GID.
func Set(change nfs.SetAttr, owners *idmap.Map) *Settings {
	s := &Settings{}
	if change.Size != nil {
		s.add(AttrSize).Uint64(*change.Size)
	}
	if change.Mode != nil {
		s.add(AttrMode).Uint32(uint32(*change.Mode))
	}
	if change.UID != nil {
		s.add(AttrOwner).String(owners.Users.Name(*change.UID))
	}
	if change.GID != nil {
		s.add(AttrGroup).String(owners.Groups.Name(*change.GID))
	}
	s.addTime(AttrSetAtime, change.Atime)
	s.addTime(AttrSetMtime, change.Mtime)
	return s
}

// setNewMode sends a umask apart from the mode, for the server to ignore where there is a default ACL (RFC 8275 §3).
func setNewMode(mode, umask nfs.Mode) *Settings {
	if umask == 0 {
		return Set(nfs.SetAttr{Mode: &mode}, nil)
	}
	s := &Settings{}
	s.add(AttrModeUmask).Uint32(uint32(mode))
	s.values.Uint32(uint32(umask))
	return s
}

// SetACL takes an ACL that is in XDR already.
func SetACL(acl []byte) *Settings {
	s := &Settings{}
	s.add(AttrACL).Fixed(acl)
	return s
}

func (s *Settings) add(attribute Attribute) *xdr.Encoder {
	s.which = s.which.With(attribute)
	return &s.values
}

func (s *Settings) addTime(attribute Attribute, t *nfs.SetTime) {
	switch {
	case t == nil:
	case t.Now:
		s.add(attribute).Uint32(serverTime)
	default:
		s.add(attribute).Uint32(clientTime)
		s.values.Uint64(uint64(t.Seconds))
		s.values.Uint32(t.Nanoseconds)
	}
}

func (s *Settings) encode(e *xdr.Encoder) {
	s.which.encode(e)
	e.Opaque(s.values.Bytes())
}

// SetAttr changes attributes. The server looks at id only for a change of size.
func (c *Compound) SetAttr(id StateID, settings *Settings) {
	e := c.mutate(OpSetAttr, maxBitmap, func(r *rpc.Reply) { decodeBitmap(&r.Decoder) })
	id.encode(e)
	settings.encode(e)
}
