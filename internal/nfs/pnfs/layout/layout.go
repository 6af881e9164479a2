// Package layout decodes the files layout (RFC 8881 §13) and the flexible file layout (RFC 8435) into one
// form, which says where each byte of a file lies. It makes no call.
package layout

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/idmap"
	"rdmafs/internal/nfs/v4/wire"
	"rdmafs/internal/xdr"
)

const (
	maxStripes = 1024
	maxMirrors = 16
	maxHandle  = 128
	maxOwner   = 1024
	// minUnit keeps one transfer from becoming thousands of calls.
	minUnit = nfs.PageSize
)

// Segment is the layout of one range of a file.
type Segment struct {
	nfs.Range
	Readable, Writable bool
	// Mirrors has the most efficient first. Each lists the data files of the stripes, in the order in which units go to them.
	Mirrors [][]DataFile

	// CommitAtMetadataServer says where COMMIT goes (RFC 8881 §13.7).
	CommitAtMetadataServer bool
	// NoLayoutCommit says that the metadata server learns of writes by itself, and
	// AvoidMetadataServer that it would rather carry no data (RFC 8435 §5.1).
	NoLayoutCommit, AvoidMetadataServer bool

	// unit is 0 for a single stripe that has none. The pattern starts at origin.
	unit, origin uint64
	// dense says that a data file holds its units one after the other, and not at their offsets in the file.
	dense bool
}

// DataFile is one stripe of one mirror.
type DataFile struct {
	Device wire.DeviceID
	Server *Server
	Handle nfs.Handle
	// Who is the identity to use there, or nil for that of the user.
	Who *nfs.Identity
}

// Piece is a run of bytes within one stripe unit.
type Piece struct {
	Stripe int
	// Offset is in the data file.
	Offset uint64
	Length int
}

// Covers reports whether the segment allows reading, or else writing, at offset.
func (s *Segment) Covers(offset uint64, mode nfs.OpenMode) bool {
	return s.First <= offset && offset <= s.Last && (mode == nfs.OpenRead && s.Readable || mode == nfs.OpenWrite && s.Writable)
}

// Locate returns the first piece of a range that is not empty, and whose start the segment covers (RFC 8881 §13.4, RFC 8435 §6).
func (s *Segment) Locate(offset uint64, length int) Piece {
	most := min(uint64(length), s.Last-offset+1)
	if s.unit == 0 {
		return Piece{Offset: offset, Length: int(most)}
	}
	stripes := uint64(len(s.Mirrors[0]))
	unit, within := (offset-s.origin)/s.unit, (offset-s.origin)%s.unit
	if s.dense {
		offset = unit/stripes*s.unit + within
	}
	return Piece{Stripe: int(unit % stripes), Offset: offset, Length: int(min(most, s.unit-within))}
}

// Decoder reads the layouts of one file.
type Decoder struct {
	Type wire.LayoutType
	File nfs.Handle
	// Device returns a device of the same type.
	Device func(wire.DeviceID) (*Device, error)
	Owners *idmap.Map
}

// Decode reads one segment.
func (l Decoder) Decode(granted wire.Segment) (*Segment, error) {
	s := &Segment{Range: granted.Range, Readable: true, Writable: granted.Writable}
	decode := l.decodeFlexFiles
	if l.Type == wire.FilesLayout {
		decode = l.decodeFiles
	}
	if err := decode(xdr.NewDecoder(granted.Body), s); err != nil {
		return nil, err
	}
	if s.unit < minUnit && (s.unit > 0 || len(s.Mirrors[0]) > 1 || s.dense) {
		return nil, fmt.Errorf("its stripe unit of %d bytes is below %d", s.unit, minUnit)
	}
	return s, nil
}

// decodeFiles reads an nfsv4_1_file_layout4 (RFC 8881 §13.3).
func (l Decoder) decodeFiles(d *xdr.Decoder, s *Segment) error {
	const dense, commitThroughMDS, flags = 0x1, 0x2, 0x3f
	id, util, first := wire.DecodeDeviceID(d), d.Uint32(), uint64(d.Uint32())
	s.unit, s.origin = uint64(util&^flags), d.Uint64()
	s.dense, s.CommitAtMetadataServer = util&dense != 0, util&commitThroughMDS != 0
	handles := decodeHandles(d, maxStripes)
	if d.Err() != nil {
		return d.Err()
	}
	device, err := l.Device(id)
	switch {
	case err != nil:
		return err
	case s.origin > s.First:
		return errors.New("it starts before its pattern")
	case s.dense && len(handles) != len(device.stripes), !s.dense && len(handles) > 1 && len(handles) != len(device.servers):
		return fmt.Errorf("it has %d handles for %d stripes on %d servers", len(handles), len(device.stripes), len(device.servers))
	}
	files := make([]DataFile, len(device.stripes))
	for i := range files {
		stripe := (uint64(i) + first) % uint64(len(files))
		server := device.stripes[stripe]
		files[i] = DataFile{Device: id, Server: device.servers[server], Handle: l.File}
		if s.dense {
			files[i].Handle = handles[stripe]
		} else if len(handles) > 0 {
			files[i].Handle = handles[server%len(handles)]
		}
	}
	s.Mirrors = [][]DataFile{files}
	return nil
}

func decodeHandles(d *xdr.Decoder, limit int) []nfs.Handle {
	handles := make([]nfs.Handle, d.Length(limit))
	for i := range handles {
		handles[i] = nfs.DecodeHandle(d, maxHandle)
	}
	return handles
}

// decodeFlexFiles reads an ff_layout4 (RFC 8435 §5.1).
func (l Decoder) decodeFlexFiles(d *xdr.Decoder, s *Segment) (err error) {
	const noLayoutCommit, noIOThroughMDS, noReadIO, writeOneMirror = 0x1, 0x2, 0x4, 0x8
	s.unit = d.Uint64()
	mirrors := make([]mirror, d.Length(maxMirrors))
	for i := range mirrors {
		if mirrors[i], err = l.decodeMirror(d); err != nil {
			return err
		}
		if len(mirrors[i].files) != len(mirrors[0].files) {
			return errors.New("its mirrors differ in their number of stripes")
		}
	}
	flags := d.Uint32()
	if len(mirrors) == 0 || len(mirrors[0].files) == 0 {
		d.Failf("no data server")
	}
	if d.Err() != nil {
		return d.Err()
	}
	s.NoLayoutCommit, s.AvoidMetadataServer, s.Readable = flags&noLayoutCommit != 0, flags&noIOThroughMDS != 0, flags&noReadIO == 0 || !s.Writable
	slices.SortStableFunc(mirrors, func(a, b mirror) int { return cmp.Compare(b.efficiency, a.efficiency) })
	for _, m := range mirrors {
		s.Mirrors = append(s.Mirrors, m.files)
	}
	if flags&writeOneMirror != 0 && s.Writable {
		s.Mirrors = s.Mirrors[:1]
	}
	if len(s.Mirrors[0]) == 1 {
		s.unit = 0
	}
	return nil
}

type mirror struct {
	files      []DataFile
	efficiency uint64
}

func (l Decoder) decodeMirror(d *xdr.Decoder) (m mirror, _ error) {
	for range d.Length(maxStripes) {
		file := DataFile{Device: wire.DecodeDeviceID(d)}
		m.efficiency += uint64(d.Uint32())
		d.Fixed(4 * xdr.Unit) // A stateid, which version 3 has no use for.
		handles := decodeHandles(d, maxVersions)
		user, group := d.Opaque(maxOwner), d.Opaque(maxOwner)
		if d.Err() != nil {
			break
		}
		device, err := l.Device(file.Device)
		if err != nil {
			return m, err
		}
		if device.version >= len(handles) {
			return m, errors.New("it has fewer handles than its device has versions")
		}
		file.Server, file.Handle = device.servers[0], handles[device.version]
		file.Who = &nfs.Identity{UID: l.Owners.Users.ID(user), GID: l.Owners.Groups.ID(group)}
		m.files = append(m.files, file)
	}
	return m, d.Err()
}
