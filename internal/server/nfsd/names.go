package nfsd

import (
	"context"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc/service"
	"rdmafs/internal/server/export"
	"rdmafs/internal/xdr"
)

func lookup(args *xdr.Decoder) action {
	name := decodeString(args)
	return func(_ context.Context, dir *export.Object, call *service.Call) error {
		entry, err := dir.Lookup(name)
		if err == nil {
			call.Results.String(string(entry.Handle))
			wire.EncodePostOp(&call.Results, &entry.Attr)
		}
		wire.EncodePostOp(&call.Results, &dir.Attr)
		return err
	}
}

func create(args *xdr.Decoder) action {
	name, spec := decodeString(args), export.NewObject{Type: nfs.Regular}
	switch mode := wire.CreateMode(args.Uint32()); mode {
	case wire.Unchecked, wire.Guarded:
		spec.Attr, spec.Reuse = wire.DecodeSetAttr(args), mode == wire.Unchecked
	case wire.Exclusive:
		spec.Verifier = new(nfs.Verifier(args.Uint64()))
	default:
		args.Failf("createmode3 %d", mode)
	}
	return creation(name, spec)
}

func mkdir(args *xdr.Decoder) action {
	return creation(decodeString(args), export.NewObject{Type: nfs.Directory, Attr: wire.DecodeSetAttr(args)})
}

func symlink(args *xdr.Decoder) action {
	return creation(decodeString(args), export.NewObject{Type: nfs.Symlink, Attr: wire.DecodeSetAttr(args), Target: decodeString(args)})
}

func mknod(args *xdr.Decoder) action {
	name, spec := decodeString(args), export.NewObject{Type: nfs.DecodeType(args)}
	switch spec.Type {
	case nfs.BlockDevice, nfs.CharDevice:
		spec.Attr = wire.DecodeSetAttr(args)
		args.Uint64() // The device's number, which the export refuses anyway.
	case nfs.Socket, nfs.FIFO:
		spec.Attr = wire.DecodeSetAttr(args)
	default:
		return func(_ context.Context, dir *export.Object, call *service.Call) error {
			wire.EncodeWCC(&call.Results, nil, &dir.Attr)
			return nfs.ErrBadType
		}
	}
	return creation(name, spec)
}

func creation(name string, spec export.NewObject) action {
	return func(_ context.Context, dir *export.Object, call *service.Call) error {
		entry, wcc, err := dir.Create(name, spec)
		if err == nil {
			call.Results.Bool(true)
			call.Results.String(string(entry.Handle))
			wire.EncodePostOp(&call.Results, &entry.Attr)
		}
		encodeWCC(&call.Results, wcc)
		return err
	}
}

func remove(isDirectory bool) func(*xdr.Decoder) action {
	return func(args *xdr.Decoder) action {
		name := decodeString(args)
		return func(_ context.Context, dir *export.Object, call *service.Call) error {
			wcc, err := dir.Remove(name, isDirectory)
			encodeWCC(&call.Results, wcc)
			return err
		}
	}
}

func (d daemon) rename(args *xdr.Decoder) action {
	name, toHandle, newName := decodeString(args), decodeHandle(args), decodeString(args)
	return func(ctx context.Context, from *export.Object, call *service.Call) error {
		var fromWCC, toWCC export.WCC
		to, err := d.export.Resolve(ctx, toHandle)
		if err == nil {
			fromWCC, toWCC, err = from.Rename(name, to, newName)
			to.Close()
		}
		encodeWCC(&call.Results, fromWCC)
		encodeWCC(&call.Results, toWCC)
		return err
	}
}

func (d daemon) link(args *xdr.Decoder) action {
	dirHandle, name := decodeHandle(args), decodeString(args)
	return func(ctx context.Context, file *export.Object, call *service.Call) error {
		var wcc export.WCC
		dir, err := d.export.Resolve(ctx, dirHandle)
		if err == nil {
			wcc, err = dir.Link(file, name)
			dir.Close()
		}
		wire.EncodePostOp(&call.Results, &file.Attr)
		encodeWCC(&call.Results, wcc)
		return err
	}
}
