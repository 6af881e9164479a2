package nfs4server

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"strconv"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
	"github.com/buildbarn/go-xdr/pkg/runtime"

	"rdmafs/internal/nfs"
	"rdmafs/internal/server/export"
)

const leaseSeconds = 90

// change stands in for the counter that Linux does not show to programs.
func change(attr *nfs.Attr) uint64 { return uint64(attr.Ctime.Time().UnixNano()) }

func timeValue(t nfs.Time) *v4.Nfstime4 {
	return &v4.Nfstime4{Seconds: t.Seconds, Nseconds: t.Nanoseconds}
}

// describe encodes those of the wanted attributes that the server has. volume is any object of the entry's filesystem.
func (s *server) describe(volume *export.Object, entry nfs.Entry, wanted bitmap) v4.Fattr4 {
	var have bitmap
	var values bytes.Buffer
	for attribute := range wanted.all() {
		if value := s.valueOf(volume, &entry, attribute); value != nil {
			have = have.with(attribute)
			put(&values, value)
		}
	}
	return v4.Fattr4{Attrmask: have, AttrVals: values.Bytes()}
}

// valueOf returns nil for an attribute that cannot be read.
func (s *server) valueOf(volume *export.Object, entry *nfs.Entry, attribute int) any {
	switch a := &entry.Attr; attribute {
	case v4.FATTR4_SUPPORTED_ATTRS:
		supported := bitmap{}.with(attribute, v4.FATTR4_TIME_ACCESS_SET, v4.FATTR4_TIME_MODIFY_SET)
		for other := attribute + 1; other <= v4.FATTR4_SUPPATTR_EXCLCREAT; other++ {
			if s.valueOf(volume, entry, other) != nil {
				supported = supported.with(other)
			}
		}
		return supported
	case v4.FATTR4_TYPE:
		return uint32(a.Type)
	case v4.FATTR4_CHANGE:
		return change(a)
	case v4.FATTR4_SIZE:
		return a.Size
	case v4.FATTR4_FSID:
		return &v4.Fsid4{Major: a.FSID.Major, Minor: a.FSID.Minor}
	case v4.FATTR4_RDATTR_ERROR:
		return v4.NFS4_OK
	case v4.FATTR4_FILEHANDLE:
		return string(entry.Handle)
	case v4.FATTR4_FILEID, v4.FATTR4_MOUNTED_ON_FILEID:
		return a.FileID
	case v4.FATTR4_MODE:
		return uint32(a.Mode)
	case v4.FATTR4_NUMLINKS:
		return a.Links
	case v4.FATTR4_OWNER:
		return fmt.Sprint(a.UID)
	case v4.FATTR4_OWNER_GROUP:
		return fmt.Sprint(a.GID)
	case v4.FATTR4_RAWDEV:
		return &v4.Specdata4{Specdata1: a.Device.Major, Specdata2: a.Device.Minor}
	case v4.FATTR4_SPACE_USED:
		return a.Used
	case v4.FATTR4_TIME_ACCESS:
		return timeValue(a.Atime)
	case v4.FATTR4_TIME_METADATA:
		return timeValue(a.Ctime)
	case v4.FATTR4_TIME_MODIFY:
		return timeValue(a.Mtime)
	case v4.FATTR4_LEASE_TIME:
		return uint32(leaseSeconds)
	case v4.FATTR4_MAXFILESIZE:
		return uint64(math.MaxInt64)
	case v4.FATTR4_MAXREAD, v4.FATTR4_MAXWRITE:
		return uint64(nfs.MaxTransfer)
	case v4.FATTR4_SUPPATTR_EXCLCREAT:
		return bitmap{}.with(v4.FATTR4_MODE)
	case v4.FATTR4_FS_LAYOUT_TYPES:
		if s.cluster == nil {
			return nil
		}
		return bitmap{uint32(s.cluster.layoutType())} // A list of one word.
	default:
		return volumeValue(volume, attribute)
	}
}

func volumeValue(volume *export.Object, attribute int) any {
	space, maxName, err := volume.StatFS()
	if err != nil {
		return nil
	}
	return map[int]any{
		v4.FATTR4_MAXNAME: uint32(maxName), v4.FATTR4_FILES_FREE: space.FreeFiles, v4.FATTR4_FILES_TOTAL: space.TotalFiles,
		v4.FATTR4_SPACE_AVAIL: space.AvailableBytes, v4.FATTR4_SPACE_FREE: space.FreeBytes, v4.FATTR4_SPACE_TOTAL: space.TotalBytes,
	}[attribute]
}

func (c *compound) matches(o *export.Object, claim v4.Fattr4) bool {
	return bytes.Equal(claim.AttrVals, c.describe(o, nfs.Entry{Handle: c.current, Attr: o.Attr}, claim.Attrmask).AttrVals)
}

func (c *compound) setAttr(o *export.Object, args *v4.Setattr4args) (result, error) {
	settings, err := decodeSettings(args.ObjAttributes)
	if err == nil && settings.Size != nil {
		err = c.permit(args.Stateid, c.current, v4.OPEN4_SHARE_ACCESS_WRITE)
	}
	if err == nil && settings.Size != nil && c.cluster != nil {
		c.cluster.truncate(o.Attr.FileID, min(*settings.Size, o.Attr.Size))
	}
	if err == nil {
		_, err = o.SetAttr(settings, nil)
	}
	return bitmap(args.ObjAttributes.Attrmask), err
}

func decodeSettings(attributes v4.Fattr4) (settings nfs.SetAttr, err error) {
	values := bytes.NewReader(attributes.AttrVals)
	for attribute := range bitmap(attributes.Attrmask).all() {
		switch attribute {
		case v4.FATTR4_SIZE:
			settings.Size = new(uint64)
			*settings.Size, _, err = runtime.ReadUnsignedHyper(values)
		case v4.FATTR4_MODE:
			var mode uint32
			mode, _, err = runtime.ReadUnsignedInt(values)
			settings.Mode = new(nfs.Mode(mode))
		case v4.FATTR4_OWNER:
			settings.UID, err = decodeOwner(values)
		case v4.FATTR4_OWNER_GROUP:
			settings.GID, err = decodeOwner(values)
		case v4.FATTR4_TIME_ACCESS_SET:
			settings.Atime, err = decodeTime(values)
		case v4.FATTR4_TIME_MODIFY_SET:
			settings.Mtime, err = decodeTime(values)
		default:
			err = failure(v4.NFS4ERR_ATTRNOTSUPP)
		}
		if err != nil {
			return settings, err
		}
	}
	return settings, require(values.Len() == 0, v4.NFS4ERR_BADXDR)
}

// decodeOwner takes only numbers, which AUTH_SYS allows (RFC 8881 §5.9).
func decodeOwner(values io.Reader) (*uint32, error) {
	name, _, err := runtime.ReadVariableLengthOpaque(values, v4.NFS4_OPAQUE_LIMIT)
	if err != nil {
		return nil, err
	}
	id, err := strconv.ParseUint(string(name), 10, 32)
	return new(uint32(id)), require(err == nil, v4.NFS4ERR_BADOWNER)
}

func decodeTime(values io.Reader) (*nfs.SetTime, error) {
	how, _, err := v4.ReadSettime4(values)
	if given, ok := how.(*v4.Settime4_SET_TO_CLIENT_TIME4); ok {
		return &nfs.SetTime{Time: nfs.Time{Seconds: given.Time.Seconds, Nanoseconds: given.Time.Nseconds}}, err
	}
	return &nfs.SetTime{Now: true}, err
}
