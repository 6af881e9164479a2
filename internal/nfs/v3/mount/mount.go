// Package mount is a client of the MOUNT protocol, version 3 (RFC 1813 §5), which turns a path into a handle.
package mount

import (
	"context"
	"fmt"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

// The program and its version.
const (
	Program = wire.MountProgram
	Version = wire.MountVersion
)

const (
	maxFlavors = 64
	maxClient  = 255
)

// Export is a directory on offer. No Clients means everyone.
type Export struct {
	Path    string
	Clients []string
}

// Mount returns the handle of an exported directory and the flavors that may use it,
// of which there may be none. A refusal is an nfs.Status.
func Mount(ctx context.Context, caller rpc.Caller, path string) (nfs.Handle, []rpc.Flavor, error) {
	reply, err := callWithPath(ctx, caller, wire.Mnt, path)
	if err != nil {
		return "", nil, err
	}
	defer reply.Release()
	if status := nfs.Status(reply.Uint32()); status != nfs.OK {
		return "", nil, status
	}
	root := wire.DecodeHandle(&reply.Decoder)
	flavors := make([]rpc.Flavor, reply.Length(maxFlavors))
	for i := range flavors {
		flavors[i] = rpc.Flavor(reply.Uint32())
	}
	if err := reply.Err(); err != nil {
		return "", nil, fmt.Errorf("the reply to MNT: %w", err)
	}
	return root, flavors, nil
}

// Unmount takes this machine off the server's list of who has mounted path.
func Unmount(ctx context.Context, caller rpc.Caller, path string) error {
	reply, err := callWithPath(ctx, caller, wire.Umnt, path)
	if err == nil {
		reply.Release()
	}
	return err
}

// Exports lists what the server offers.
func Exports(ctx context.Context, caller rpc.Caller) ([]Export, error) {
	reply, err := caller.Call(ctx, &rpc.Call{Procedure: wire.Export, MaxResults: nfs.MaxTransfer})
	if err != nil {
		return nil, err
	}
	defer reply.Release()
	var exports []Export
	for reply.Bool() {
		export := Export{Path: reply.String(wire.MaxMountPath)}
		for reply.Bool() {
			export.Clients = append(export.Clients, reply.String(maxClient))
		}
		exports = append(exports, export)
	}
	if err := reply.Err(); err != nil {
		return nil, fmt.Errorf("the reply to EXPORT: %w", err)
	}
	return exports, nil
}

func callWithPath(ctx context.Context, caller rpc.Caller, procedure rpc.Procedure, path string) (*rpc.Reply, error) {
	if len(path) > wire.MaxMountPath {
		return nil, nfs.ErrNameTooLong
	}
	var args xdr.Encoder
	args.String(path)
	const maxResults = (3+maxFlavors)*xdr.Unit + wire.MaxHandle
	return caller.Call(ctx, &rpc.Call{Procedure: procedure, Args: args.Bytes(), MaxResults: maxResults})
}
