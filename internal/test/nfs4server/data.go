package nfs4server

import (
	"cmp"
	"encoding/binary"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
	"rdmafs/internal/server/export"
)

func verifierBytes(verifier nfs.Verifier) (b [8]byte) {
	binary.BigEndian.PutUint64(b[:], uint64(verifier))
	return b
}

func (c *compound) read(o *export.Object, file nfs.Handle, args *v4.Read4args) (*v4.Read4resok, error) {
	if err := c.permit(args.Stateid, file, v4.OPEN4_SHARE_ACCESS_READ); err != nil {
		return nil, err
	}
	data := make([]byte, min(uint64(args.Count), nfs.MaxTransfer, o.Attr.Size))
	n, eof, err := o.Read(args.Offset, data)
	return &v4.Read4resok{Eof: eof, Data: data[:n]}, err
}

func (c *compound) write(o *export.Object, args *v4.Write4args) (*v4.Write4resok, error) {
	if err := c.permit(args.Stateid, c.current, v4.OPEN4_SHARE_ACCESS_WRITE); err != nil {
		return nil, err
	}
	written, err := o.Write(args.Offset, args.Data, args.Stable != v4.UNSTABLE4)
	return &v4.Write4resok{Count: uint32(written.Count), Committed: args.Stable, Writeverf: verifierBytes(written.Verifier)}, err
}

// copy moves at most one READ's worth, and leaves the client to ask for the rest. A count of 0 reaches to the end (RFC 7862 §15.2.3).
func (c *compound) copy(to *export.Object, args *v4.Copy4args) (result, error) {
	return c.with(c.saved, func(from *export.Object) (result, error) {
		count := min(cmp.Or(args.CaCount, nfs.MaxTransfer), nfs.MaxTransfer)
		read, err := c.read(from, c.saved, &v4.Read4args{Stateid: args.CaSrcStateid, Offset: args.CaSrcOffset, Count: uint32(count)})
		if err != nil {
			return nil, err
		}
		written, err := c.write(to, &v4.Write4args{Stateid: args.CaDstStateid, Offset: args.CaDstOffset, Data: read.Data})
		if err != nil {
			return nil, err
		}
		return &v4.Copy4resok{
			CrResponse:     v4.WriteResponse4{WrCount: uint64(written.Count), WrWriteverf: written.Writeverf},
			CrRequirements: v4.CopyRequirements4{CrConsecutive: true, CrSynchronous: true},
		}, nil
	})
}
