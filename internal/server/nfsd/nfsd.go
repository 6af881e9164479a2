// Package nfsd answers the procedures of NFS version 3 and MOUNT (RFC 1813) from an export.
package nfsd

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/service"
	"rdmafs/internal/server/export"
	"rdmafs/internal/xdr"
)

type daemon struct{ export *export.Export }

// action is a procedure whose arguments have been decoded. It is given the object that the first of
// them names. It encodes the results that follow the status, for success or for the error that it returns.
type action func(ctx context.Context, o *export.Object, call *service.Call) error

// The results of a failure hold this many optional attributes, all of them absent if the handle was bad.
const (
	noAttr     = 0
	postOpAttr = 1
	wccData    = 2
)

// Procedures returns both programs, serving e.
func Procedures(e *export.Export) []service.Procedure {
	d := daemon{e}
	return append(d.mountProcedures(),
		service.Procedure{Procedure: wire.Null, Run: service.Null},
		d.procedure(wire.GetAttr, noAttr, getAttr),
		d.procedure(wire.SetAttr, wccData, setAttr),
		d.procedure(wire.Lookup, postOpAttr, lookup),
		d.procedure(wire.Access, postOpAttr, access),
		d.procedure(wire.ReadLink, postOpAttr, readLink),
		d.procedure(wire.Read, postOpAttr, read),
		d.procedure(wire.Write, wccData, write),
		d.procedure(wire.Create, wccData, create),
		d.procedure(wire.Mkdir, wccData, mkdir),
		d.procedure(wire.Symlink, wccData, symlink),
		d.procedure(wire.Mknod, wccData, mknod),
		d.procedure(wire.Remove, wccData, remove(false)),
		d.procedure(wire.Rmdir, wccData, remove(true)),
		d.procedure(wire.Rename, 2*wccData, d.rename),
		d.procedure(wire.Link, postOpAttr+wccData, d.link),
		d.procedure(wire.ReadDir, postOpAttr, readDir(false)),
		d.procedure(wire.ReadDirPlus, postOpAttr, readDir(true)),
		d.procedure(wire.FSStat, postOpAttr, fsStat),
		d.procedure(wire.FSInfo, postOpAttr, fsInfo),
		d.procedure(wire.PathConf, postOpAttr, pathConf),
		d.procedure(wire.Commit, wccData, commit),
	)
}

// procedure does what they all share. decode reads the arguments after the
// first handle, and nothing is touched unless all of them are well formed.
func (d daemon) procedure(procedure rpc.Procedure, absentAttrs int, decode func(*xdr.Decoder) action) service.Procedure {
	run := func(ctx context.Context, call *service.Call) error {
		handle := decodeHandle(&call.Args)
		act := decode(&call.Args)
		if err := call.Args.Err(); err != nil {
			return err
		}
		statusAt := call.Results.Len()
		call.Results.Uint32(uint32(nfs.OK))
		o, err := d.export.Resolve(ctx, handle)
		if err == nil {
			err = act(ctx, o, call)
			o.Close()
		} else {
			for range absentAttrs {
				call.Results.Bool(false)
			}
		}
		if err != nil && errors.Is(err, ctx.Err()) {
			return err
		}
		call.Results.SetUint32(statusAt, uint32(StatusOf(err)))
		return nil
	}
	// A WRITE that is resent while the first still runs could otherwise land after a later one.
	return service.Procedure{Procedure: procedure, Run: run, Once: wire.Mutates(procedure) || procedure == wire.Write}
}

// decodeHandle leaves an empty handle to be refused like any other that is not ours.
func decodeHandle(d *xdr.Decoder) nfs.Handle { return nfs.Handle(d.String(wire.MaxHandle)) }

// decodeString reads a name or a path, and leaves it to the filesystem to find it too long.
func decodeString(d *xdr.Decoder) string { return d.String(2 * unix.PathMax) }

func encodeWCC(e *xdr.Encoder, wcc export.WCC) { wire.EncodeWCC(e, wcc.Before, wcc.After) }

var statuses = map[unix.Errno]nfs.Status{
	unix.EPERM:        nfs.ErrPerm,
	unix.ENOENT:       nfs.ErrNoEnt,
	unix.ENXIO:        nfs.ErrNXIO,
	unix.EACCES:       nfs.ErrAccess,
	unix.ETXTBSY:      nfs.ErrAccess,
	unix.EBUSY:        nfs.ErrAccess,
	unix.EEXIST:       nfs.ErrExist,
	unix.EXDEV:        nfs.ErrXDev,
	unix.ENODEV:       nfs.ErrNoDev,
	unix.ENOTDIR:      nfs.ErrNotDir,
	unix.EISDIR:       nfs.ErrIsDir,
	unix.EINVAL:       nfs.ErrInval,
	unix.EFBIG:        nfs.ErrFBig,
	unix.ENOSPC:       nfs.ErrNoSpace,
	unix.EROFS:        nfs.ErrROFS,
	unix.EMLINK:       nfs.ErrMLink,
	unix.ENAMETOOLONG: nfs.ErrNameTooLong,
	unix.ENOTEMPTY:    nfs.ErrNotEmpty,
	unix.EDQUOT:       nfs.ErrDQuot,
	unix.ESTALE:       nfs.ErrStale,
	unix.EOPNOTSUPP:   nfs.ErrNotSupported,
	// These pass, so the client is asked to try again.
	unix.EAGAIN: nfs.ErrDelay,
	unix.EINTR:  nfs.ErrDelay,
	unix.ENOMEM: nfs.ErrDelay,
	unix.EMFILE: nfs.ErrDelay,
	unix.ENFILE: nfs.ErrDelay,
}

// StatusOf returns the status that stands for an error of an export.
func StatusOf(err error) nfs.Status {
	if err == nil {
		return nfs.OK
	}
	if status, ok := errors.AsType[nfs.Status](err); ok {
		return status
	}
	errno, _ := errors.AsType[unix.Errno](err)
	if status, known := statuses[errno]; known {
		return status
	}
	return nfs.ErrIO
}
