package nfsd

import (
	"context"
	"math"

	"rdmafs/internal/buf"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc/service"
	"rdmafs/internal/server/export"
	"rdmafs/internal/xdr"
)

func getAttr(*xdr.Decoder) action {
	return func(_ context.Context, o *export.Object, call *service.Call) error {
		wire.EncodeAttr(&call.Results, &o.Attr)
		return nil
	}
}

func setAttr(args *xdr.Decoder) action {
	change := wire.DecodeSetAttr(args)
	var guard *nfs.Time
	if args.Bool() {
		guard = new(wire.DecodeTime(args))
	}
	return func(_ context.Context, o *export.Object, call *service.Call) error {
		wcc, err := o.SetAttr(change, guard)
		encodeWCC(&call.Results, wcc)
		return err
	}
}

func access(args *xdr.Decoder) action {
	wanted := nfs.Access(args.Uint32()) & nfs.AccessAll
	return func(_ context.Context, o *export.Object, call *service.Call) error {
		wire.EncodePostOp(&call.Results, &o.Attr)
		call.Results.Uint32(uint32(o.Access(wanted)))
		return nil
	}
}

func readLink(*xdr.Decoder) action {
	return func(_ context.Context, o *export.Object, call *service.Call) error {
		wire.EncodePostOp(&call.Results, &o.Attr)
		target, err := o.ReadLink()
		if err == nil {
			// As a payload, because a client may have offered a write chunk for it (RFC 8267 §4).
			call.Results.Uint32(uint32(len(target)))
			call.Payload = buf.Clone(target)
		}
		return err
	}
}

func fsStat(*xdr.Decoder) action {
	return func(_ context.Context, o *export.Object, call *service.Call) error {
		e := &call.Results
		wire.EncodePostOp(e, &o.Attr)
		space, _, err := o.StatFS()
		if err != nil {
			return err
		}
		e.Uint64(space.TotalBytes)
		e.Uint64(space.FreeBytes)
		e.Uint64(space.AvailableBytes)
		e.Uint64(space.TotalFiles)
		e.Uint64(space.FreeFiles)
		e.Uint64(space.FreeFiles)
		e.Uint32(0) // The figures may change at any time.
		return nil
	}
}

func fsInfo(*xdr.Decoder) action {
	const (
		pageSize = 4096
		// Hard links, symbolic links, one PATHCONF for all files, and times that can be set.
		properties = 0x01 | 0x02 | 0x08 | 0x10
	)
	return func(_ context.Context, o *export.Object, call *service.Call) error {
		e := &call.Results
		wire.EncodePostOp(e, &o.Attr)
		for range 2 { // The largest size, the preferred size and its multiple, for READ and for WRITE.
			e.Uint32(nfs.MaxTransfer)
			e.Uint32(nfs.MaxTransfer)
			e.Uint32(pageSize)
		}
		e.Uint32(maxListing)
		e.Uint64(math.MaxInt64)
		wire.EncodeTime(e, nfs.Time{Nanoseconds: 1})
		e.Uint32(properties)
		return nil
	}
}

func pathConf(*xdr.Decoder) action {
	// Linux has no call that gives the limit on links. This is ext4's, and LINK reports the real one.
	const maxLinks = 65000
	return func(_ context.Context, o *export.Object, call *service.Call) error {
		e := &call.Results
		wire.EncodePostOp(e, &o.Attr)
		_, maxName, err := o.StatFS()
		if err != nil {
			return err
		}
		e.Uint32(maxLinks)
		e.Uint32(uint32(maxName))
		e.Bool(true)  // Long names are refused, not cut.
		e.Bool(true)  // Only root may give a file away.
		e.Bool(false) // Case matters,
		e.Bool(true)  // and is kept.
		return nil
	}
}
