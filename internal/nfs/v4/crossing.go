package nfs4

import (
	"context"
	"errors"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/session"
	"rdmafs/internal/nfs/v4/wire"
)

// Security says which flavors a mount may use beside its own.
type Security = session.Security

// cross looks up the top of an export that does not accept its parent's flavor.
// LOOKUP must follow PUTFH directly, or the parent would have to accept the new one (RFC 8881 §2.6.3.1.1.3).
func (c *client) cross(ctx context.Context, who *nfs.Identity, name nfs.Name) (nfs.Entry, error) {
	err := c.explainSecurity(ctx, name, nfs.ErrWrongSec)
	refusal, ok := errors.AsType[*SecurityError](err)
	if !ok {
		return nfs.Entry{}, err
	}
	var handle nfs.Handle
	var attrs wire.Attrs
	compound := wire.On(wire.OpLookup, who, name.Dir)
	if compound.Auth, err = c.session.Choose(ctx, refusal.Offered); err != nil {
		return nfs.Entry{}, err
	}
	compound.Lookup(name.Name)
	compound.GetFH(&handle)
	c.getAttr(compound, &attrs)
	if err := c.session.Do(ctx, compound); err != nil {
		return nfs.Entry{}, err
	}
	c.noteFilesystem(&attrs.Attr)
	return nfs.Entry{Handle: handle, Attr: attrs.Attr}, nil
}
