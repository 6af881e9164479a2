package nfs3

import (
	"context"
	"errors"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/outcome"
	"rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

const ownerReadWrite nfs.Mode = 0o600

func (c *client) Make(ctx context.Context, who *nfs.Identity, name nfs.Name, object nfs.NewObject) (nfs.Entry, nfs.Update, error) {
	if object.Type != nfs.Symlink {
		var err error
		if object.Umask, err = c.umaskIn(ctx, who, name.Dir, object.Umask); err != nil {
			return nfs.Entry{}, nfs.Update{}, err
		}
	}
	args, initial := nameArgs(name), nfs.SetAttr{Mode: new(object.Mode &^ object.Umask)}
	procedure := wire.Mknod
	switch object.Type {
	case nfs.Directory:
		procedure = wire.Mkdir
		wire.EncodeSetAttr(args, initial)
	case nfs.Symlink:
		if len(object.Target) > nfs.MaxPath {
			return nfs.Entry{}, nfs.Update{}, nfs.ErrNameTooLong
		}
		procedure = wire.Symlink
		wire.EncodeSetAttr(args, initial)
		args.String(object.Target)
	case nfs.BlockDevice, nfs.CharDevice:
		args.Uint32(uint32(object.Type))
		wire.EncodeSetAttr(args, initial)
		args.Uint32(object.Device.Major)
		args.Uint32(object.Device.Minor)
	case nfs.Socket, nfs.FIFO:
		args.Uint32(uint32(object.Type))
		wire.EncodeSetAttr(args, initial)
	default:
		return nfs.Entry{}, nfs.Update{}, nfs.ErrBadType
	}
	return c.make(ctx, procedure, who, name, args, outcome.Made(name, object))
}

// make calls a procedure that creates name, and fetches whatever the reply leaves out.
func (c *client) make(ctx context.Context, procedure rpc.Procedure, who *nfs.Identity, name nfs.Name, args *xdr.Encoder, tookEffect outcome.Check) (entry nfs.Entry, dir nfs.Update, err error) {
	var attr *nfs.Attr
	err = c.callAndCheck(ctx, newCall(procedure, who, args), func(r *rpc.Reply, ok bool) {
		if ok {
			entry.Handle, attr = wire.DecodePostOpHandle(&r.Decoder), postOp(r).After
		}
		dir = wcc(r)
	}, tookEffect)
	switch {
	case err != nil:
		return nfs.Entry{}, dir, err
	case entry.Handle == "":
		entry, _, err = c.Lookup(ctx, who, name)
	default:
		entry, err = c.complete(ctx, who, entry.Handle, attr)
	}
	return entry, dir, err
}

func (c *client) Create(ctx context.Context, who *nfs.Identity, name nfs.Name, spec nfs.NewFile) (created nfs.Created, err error) {
	if spec.Umask, err = c.umaskIn(ctx, who, name.Dir, spec.Umask); err != nil {
		return created, err
	}
	if spec.Exclusive {
		created, err = c.createExclusive(ctx, who, name, spec.Mode&^spec.Umask)
	} else {
		created, err = c.createOrFind(ctx, who, name, spec.Mode&^spec.Umask)
	}
	switch {
	case err != nil:
	case created.Attr.Type == nfs.Directory:
		err = nfs.ErrIsDir
	case created.Attr.Type != nfs.Regular:
		err = nfs.ErrExist
	default:
		created.File = c.newFile(who, created.Handle)
		return created, nil
	}
	return nfs.Created{Dir: created.Dir}, err
}

// createOrFind avoids UNCHECKED, which would not say whether it made the file, and may change one that exists.
func (c *client) createOrFind(ctx context.Context, who *nfs.Identity, name nfs.Name, mode nfs.Mode) (nfs.Created, error) {
	// A file that a repeated call finds may be another client's. It is taken for ours only if its mode would otherwise shut us out.
	var tookEffect outcome.Check
	if mode&ownerReadWrite != ownerReadWrite {
		tookEffect = outcome.Created(name, mode)
	}
	created, err := c.createGuarded(ctx, who, name, mode, tookEffect)
	exists := errors.Is(err, nfs.ErrExist)
	// A server may check the right to create before it looks for the name.
	if !exists && !errors.Is(err, nfs.ErrAccess) && !errors.Is(err, nfs.ErrROFS) {
		return created, err
	}
	entry, dir, lookupErr := c.Lookup(ctx, who, name)
	if lookupErr != nil && !exists {
		return created, err
	}
	return nfs.Created{Entry: entry, Dir: dir}, lookupErr
}

func (c *client) createGuarded(ctx context.Context, who *nfs.Identity, name nfs.Name, mode nfs.Mode, tookEffect outcome.Check) (nfs.Created, error) {
	args := nameArgs(name)
	args.Uint32(uint32(wire.Guarded))
	wire.EncodeSetAttr(args, nfs.SetAttr{Mode: &mode})
	entry, dir, err := c.make(ctx, wire.Create, who, name, args, tookEffect)
	return nfs.Created{Entry: entry, Dir: dir, New: err == nil}, err
}

func (c *client) createExclusive(ctx context.Context, who *nfs.Identity, name nfs.Name, mode nfs.Mode) (nfs.Created, error) {
	args := nameArgs(name)
	args.Uint32(uint32(wire.Exclusive))
	args.Uint64(uint64(nfs.NewCreateVerifier()))
	entry, dir, err := c.make(ctx, wire.Create, who, name, args, nil)
	if errors.Is(err, nfs.ErrNotSupported) {
		return c.createGuarded(ctx, who, name, mode, nil) // A wrong guess would give two clients one lock file.
	}
	if err != nil {
		return nfs.Created{Dir: dir}, err
	}
	// The call had no room for attributes, and the server may have stored its verifier in the times (RFC 1813 §3.3.8).
	now := &nfs.SetTime{Now: true}
	update, err := c.SetAttr(ctx, who, entry.Handle, nfs.SetAttr{Mode: &mode, Atime: now, Mtime: now})
	asMade := entry.Attr.Change
	if err == nil {
		entry, err = c.complete(ctx, who, entry.Handle, update.After)
	}
	if !update.HasBefore || update.Before != asMade { // Another client may have renamed it in between, which must show as a change.
		entry.Attr.Change = asMade
	}
	return nfs.Created{Entry: entry, Dir: dir, New: true}, err
}
