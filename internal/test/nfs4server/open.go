package nfs4server

import (
	"encoding/binary"
	"math"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
	"rdmafs/internal/server/export"
)

// open goes by handle or by name, and takes no reclaim.
func (c *compound) open(o *export.Object, args *v4.Open4args) (result, error) {
	access := args.ShareAccess & v4.OPEN4_SHARE_ACCESS_BOTH
	answer := &v4.Open4resok{Rflags: v4.OPEN4_RESULT_LOCKTYPE_POSIX, Delegation: &v4.OpenDelegation4_OPEN_DELEGATE_NONE{}}
	creation, creates := args.Openhow.(*v4.Openflag4_OPEN4_CREATE)
	name, byName := args.Claim.(*v4.OpenClaim4_CLAIM_NULL)
	var err error
	switch {
	case args.Claim.GetClaim() == v4.CLAIM_PREVIOUS:
		err = failure(v4.NFS4ERR_NO_GRACE)
	case !c.client.reclaimed: // RFC 8881 §18.51.3.
		err = failure(v4.NFS4ERR_GRACE)
	case access == 0:
		err = failure(v4.NFS4ERR_INVAL)
	case args.ShareDeny != 0:
		err = failure(v4.NFS4ERR_NOTSUPP)
	case byName && (!creates || creation.How.GetMode() == v4.UNCHECKED4) && c.lookup(o, name.File) == nil:
		_, err = c.with(c.current, func(file *export.Object) (result, error) { return nil, mayOpen(file, access) })
	case creates && byName:
		err = c.createFile(o, name.File, creation.How, answer)
	case byName:
		err = failure(v4.NFS4ERR_NOENT)
	case !creates && args.Claim.GetClaim() == v4.CLAIM_FH:
		err = mayOpen(o, access)
	default:
		err = failure(v4.NFS4ERR_NOTSUPP)
	}
	if err != nil {
		return nil, err
	}
	opened := c.ensureState(holder{client: c.client, owner: string(args.Owner.Owner), file: c.current})
	opened.open = opened
	opened.access |= access
	answer.Stateid = opened.advance()
	c.opened = answer.Stateid
	return answer, nil
}

func mayOpen(o *export.Object, access uint32) error {
	switch {
	case o.Attr.Type == nfs.Directory:
		return failure(v4.NFS4ERR_ISDIR)
	case o.Attr.Type != nfs.Regular:
		return failure(v4.NFS4ERR_WRONG_TYPE)
	case access&v4.OPEN4_SHARE_ACCESS_READ != 0 && o.Access(nfs.AccessRead|nfs.AccessExecute) == 0,
		access&v4.OPEN4_SHARE_ACCESS_WRITE != 0 && o.Access(nfs.AccessModify) == 0:
		return failure(v4.NFS4ERR_ACCESS)
	default:
		return nil
	}
}

func (c *compound) createFile(dir *export.Object, name string, how v4.Createhow4, answer *v4.Open4resok) error {
	spec := export.NewObject{Type: nfs.Regular}
	var attributes v4.Fattr4
	switch how := how.(type) {
	case *v4.Createhow4_UNCHECKED4:
		attributes = how.Createattrs
	case *v4.Createhow4_GUARDED4:
		attributes = how.Createattrs
	case *v4.Createhow4_EXCLUSIVE4_1:
		attributes, spec.Verifier = how.ChCreateboth.CvaAttrs, new(nfs.Verifier(binary.BigEndian.Uint64(how.ChCreateboth.CvaVerf[:])))
	default:
		return failure(v4.NFS4ERR_NOTSUPP)
	}
	var err error
	if spec.Attr, err = decodeSettings(attributes); err != nil {
		return err
	}
	entry, wcc, err := dir.Create(name, spec)
	c.current, answer.Cinfo, answer.Attrset = entry.Handle, changeInfo(wcc), attributes.Attrmask
	if err == nil && c.cluster != nil { // An earlier file may have had its number.
		c.cluster.truncate(entry.Attr.FileID, 0)
	}
	if err == nil && spec.Verifier != nil { // The export takes either a verifier or attributes.
		_, err = c.with(c.current, func(file *export.Object) (result, error) {
			_, err := file.SetAttr(spec.Attr, nil)
			return nil, err
		})
	}
	return err
}

func (c *compound) downgrade(args *v4.OpenDowngrade4args) (result, error) {
	opened, err := c.findHere(args.OpenStateid, false)
	if err != nil {
		return nil, err
	}
	access := args.ShareAccess & v4.OPEN4_SHARE_ACCESS_BOTH
	if access == 0 || access&^opened.access != 0 {
		return nil, failure(v4.NFS4ERR_INVAL)
	}
	opened.access = access
	return &v4.OpenDowngrade4resok{OpenStateid: opened.advance()}, nil
}

// close takes the stricter of the choices in RFC 8881 §18.2.3, and refuses while locks are held.
func (c *compound) close(id v4.Stateid4) (result, error) {
	opened, err := c.findHere(id, false)
	if err != nil {
		return nil, err
	}
	var ending []*state
	for _, s := range c.states {
		if s.open != opened {
			continue
		}
		if c.holdsLocks(s) {
			return nil, failure(v4.NFS4ERR_LOCKS_HELD)
		}
		ending = append(ending, s)
	}
	for _, s := range ending {
		c.drop(s)
	}
	return &v4.Stateid4{Seqid: math.MaxUint32}, nil
}
