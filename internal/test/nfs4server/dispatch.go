package nfs4server

import (
	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
	"rdmafs/internal/server/export"
)

// handleOp runs the operations that do not touch the export, and so work on a file that is gone. It passes on the rest.
func (c *compound) handleOp(op v4.NfsArgop4) (result, error) {
	switch op := op.(type) {
	case *v4.NfsArgop4_OP_RECLAIM_COMPLETE:
		defer func() { c.client.reclaimed = true }()
		return nil, require(!c.client.reclaimed, v4.NFS4ERR_COMPLETE_ALREADY)
	case *v4.NfsArgop4_OP_PUTROOTFH:
		c.current = c.export.Root()
	case *v4.NfsArgop4_OP_PUTFH:
		c.current = nfs.Handle(op.Opputfh.Object)
	case *v4.NfsArgop4_OP_SAVEFH:
		c.saved = c.current
	case *v4.NfsArgop4_OP_RESTOREFH:
		c.current = c.saved
	case *v4.NfsArgop4_OP_GETFH:
		return &v4.Getfh4resok{Object: []byte(c.current)}, require(c.current != "", v4.NFS4ERR_NOFILEHANDLE)
	case *v4.NfsArgop4_OP_CLOSE:
		return c.close(op.Opclose.OpenStateid)
	case *v4.NfsArgop4_OP_OPEN_DOWNGRADE:
		return c.downgrade(&op.OpopenDowngrade)
	case *v4.NfsArgop4_OP_TEST_STATEID:
		return c.testStateIDs(op.OptestStateid.TsStateids), nil
	case *v4.NfsArgop4_OP_FREE_STATEID:
		return nil, c.freeStateID(op.OpfreeStateid.FsaStateid)
	case *v4.NfsArgop4_OP_LOCK:
		return c.lock(&op.Oplock)
	case *v4.NfsArgop4_OP_LOCKT:
		return c.testLock(&op.Oplockt)
	case *v4.NfsArgop4_OP_LOCKU:
		return c.unlock(&op.Oplocku)
	default:
		return c.exportOp(op)
	}
	return nil, nil
}

func (c *compound) exportOp(op v4.NfsArgop4) (result, error) {
	run := c.objectOp
	if c.cluster != nil {
		switch op := op.(type) {
		case *v4.NfsArgop4_OP_GETDEVICEINFO:
			return c.cluster.deviceInfo(&op.Opgetdeviceinfo)
		case *v4.NfsArgop4_OP_LAYOUTRETURN:
			return c.layoutReturn(&op.Oplayoutreturn)
		}
		run = c.clusterOp
	}
	return c.with(c.current, func(o *export.Object) (result, error) { return run(op, o) })
}

func (c *compound) with(handle nfs.Handle, work func(*export.Object) (result, error)) (result, error) {
	if handle == "" {
		return nil, failure(v4.NFS4ERR_NOFILEHANDLE)
	}
	o, err := c.export.Resolve(c.ctx, handle)
	if err != nil {
		return nil, err
	}
	defer o.Close()
	return work(o)
}

// objectOp runs an operation on the current object.
func (c *compound) objectOp(op v4.NfsArgop4, o *export.Object) (result, error) {
	switch op := op.(type) {
	case *v4.NfsArgop4_OP_GETATTR:
		return &v4.Getattr4resok{ObjAttributes: c.describe(o, nfs.Entry{Handle: c.current, Attr: o.Attr}, op.Opgetattr.AttrRequest)}, nil
	case *v4.NfsArgop4_OP_VERIFY:
		return nil, require(c.matches(o, op.Opverify.ObjAttributes), v4.NFS4ERR_NOT_SAME)
	case *v4.NfsArgop4_OP_NVERIFY:
		return nil, require(!c.matches(o, op.Opnverify.ObjAttributes), v4.NFS4ERR_SAME)
	case *v4.NfsArgop4_OP_SETATTR:
		return c.setAttr(o, &op.Opsetattr)
	case *v4.NfsArgop4_OP_ACCESS:
		wanted := nfs.Access(op.Opaccess.Access) & nfs.AccessAll
		return &v4.Access4resok{Supported: uint32(wanted), Access: uint32(o.Access(wanted))}, nil
	case *v4.NfsArgop4_OP_READLINK:
		target, err := o.ReadLink()
		return &v4.Readlink4resok{Link: target}, err
	case *v4.NfsArgop4_OP_LOOKUP:
		return nil, c.lookup(o, op.Oplookup.Objname)
	case *v4.NfsArgop4_OP_LOOKUPP:
		return nil, c.lookup(o, "..")
	case *v4.NfsArgop4_OP_READDIR:
		return c.readDir(o, &op.Opreaddir)
	case *v4.NfsArgop4_OP_CREATE:
		return c.create(o, &op.Opcreate)
	case *v4.NfsArgop4_OP_REMOVE:
		return remove(o, op.Opremove.Target)
	case *v4.NfsArgop4_OP_RENAME:
		return c.rename(o, &op.Oprename)
	case *v4.NfsArgop4_OP_LINK:
		return c.link(o, op.Oplink.Newname)
	case *v4.NfsArgop4_OP_OPEN:
		return c.open(o, &op.Opopen)
	case *v4.NfsArgop4_OP_READ:
		return c.read(o, c.current, &op.Opread)
	case *v4.NfsArgop4_OP_WRITE:
		return c.write(o, &op.Opwrite)
	case *v4.NfsArgop4_OP_COMMIT:
		verifier, err := o.Commit()
		return &v4.Commit4resok{Writeverf: verifierBytes(verifier)}, err
	case *v4.NfsArgop4_OP_COPY:
		return c.copy(o, &op.Opcopy)
	case *v4.NfsArgop4_OP_SEEK:
		return c.seek(o, &op.Opseek)
	case *v4.NfsArgop4_OP_ALLOCATE:
		return nil, c.fallocate(o, op.Opallocate.AaStateid, reserve, op.Opallocate.AaOffset, op.Opallocate.AaLength)
	case *v4.NfsArgop4_OP_DEALLOCATE:
		return nil, c.fallocate(o, op.Opdeallocate.DaStateid, punch, op.Opdeallocate.DaOffset, op.Opdeallocate.DaLength)
	default:
		return nil, failure(v4.NFS4ERR_NOTSUPP)
	}
}
