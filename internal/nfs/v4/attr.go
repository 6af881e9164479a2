package nfs4

import (
	"context"
	"errors"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/state"
	"rdmafs/internal/nfs/v4/wire"
)

var spaceAttrs = wire.Bitmap{}.With(wire.AttrFilesFree, wire.AttrFilesTotal,
	wire.AttrSpaceAvailable, wire.AttrSpaceFree, wire.AttrSpaceTotal)

// getAttr has a compound fetch the attributes of its current object.
func (c *client) getAttr(compound *wire.Compound, out *wire.Attrs) {
	compound.GetAttr(wire.ObjectAttrs, c.owners, out)
}

// thenGetAttr is getAttr after an operation that has taken effect, and must not seem to have failed.
func (c *client) thenGetAttr(compound *wire.Compound, out *wire.Attrs) {
	compound.Optionally()
	c.getAttr(compound, out)
}

// updateFrom is the Update for a call that ended with err.
func updateFrom(attrs *wire.Attrs, err error) (nfs.Update, error) {
	if err != nil {
		return nfs.Update{}, err
	}
	return nfs.Update{After: attrs.Object()}, nil
}

func (c *client) ask(ctx context.Context, who *nfs.Identity, object nfs.Handle, wanted wire.Bitmap, out *wire.Attrs) error {
	compound := wire.On(wire.OpGetAttr, who, object)
	compound.GetAttr(wanted, c.owners, out)
	err := c.session.Do(ctx, compound)
	if err == nil {
		compound.Recycle()
	}
	return err
}

func (c *client) GetAttr(ctx context.Context, who *nfs.Identity, object nfs.Handle) (nfs.Attr, error) {
	if err := c.config.Layouts.Publish(ctx, object); err != nil {
		return nfs.Attr{}, err
	}
	var attrs wire.Attrs
	if err := c.ask(ctx, who, object, wire.ObjectAttrs, &attrs); err != nil {
		return nfs.Attr{}, err
	}
	return attrs.Attr, nil
}

func (c *client) StatFS(ctx context.Context, who *nfs.Identity, object nfs.Handle) (nfs.Space, error) {
	var attrs wire.Attrs
	if err := c.ask(ctx, who, object, spaceAttrs, &attrs); err != nil {
		return nfs.Space{}, err
	}
	return attrs.Space, nil
}

func (c *client) SetAttr(ctx context.Context, who *nfs.Identity, object nfs.Handle, change nfs.SetAttr) (nfs.Update, error) {
	return c.setAttr(ctx, who, object, nil, change)
}

// setAttr changes the size with the rights of through, or if that is nil with those that who has now.
func (c *client) setAttr(ctx context.Context, who *nfs.Identity, object nfs.Handle, through *state.File, change nfs.SetAttr) (nfs.Update, error) {
	if err := c.state.ReturnDelegation(ctx, object); err != nil {
		return nfs.Update{}, err
	}
	if err := c.config.Layouts.Publish(ctx, object); err != nil {
		return nfs.Update{}, err
	}
	var attrs wire.Attrs
	var use state.Use
	if change.Size != nil {
		use = state.Use{File: through, Mode: nfs.OpenWrite}
	}
	build := func(ids state.IDs) *wire.Compound {
		compound := wire.On(wire.OpSetAttr, who, object)
		compound.SetAttr(ids[0], wire.Set(change, c.owners))
		c.thenGetAttr(compound, &attrs)
		return compound
	}
	named := c.owners.SendsNames()
	err := c.state.Do(ctx, build, use)
	if errors.Is(err, nfs.ErrBadOwner) { // The server takes only the other form, or knows no such owner (RFC 8881 §5.9).
		c.owners.SendNames(!named)
		if err = c.state.Do(ctx, build, use); errors.Is(err, nfs.ErrBadOwner) {
			c.owners.SendNames(named)
		}
	}
	return updateFrom(&attrs, err)
}

func (c *client) Access(ctx context.Context, who *nfs.Identity, object nfs.Handle) (nfs.Access, nfs.Update, error) {
	var rights nfs.Access
	var attrs wire.Attrs
	compound := wire.On(wire.OpAccess, who, object)
	compound.Access(&rights)
	c.thenGetAttr(compound, &attrs)
	update, err := updateFrom(&attrs, c.session.Do(ctx, compound))
	return rights, update, err
}

func (c *client) ReadLink(ctx context.Context, who *nfs.Identity, link nfs.Handle) (string, error) {
	var target string
	compound := wire.On(wire.OpReadLink, who, link)
	compound.ReadLink(&target)
	if err := c.session.Do(ctx, compound); err != nil {
		return "", err
	}
	return target, nil
}
