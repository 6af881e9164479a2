package layout

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/idmap"
	"rdmafs/internal/nfs/v4/wire"
	"rdmafs/internal/xdr"
)

const unit = 8192

func encode(value io.WriterTo) []byte {
	var b bytes.Buffer
	_, _ = value.WriteTo(&b)
	return b.Bytes()
}

func at(netid string, port int) v4.Netaddr4 {
	return v4.Netaddr4{NaRNetid: netid, NaRAddr: fmt.Sprint("127.0.0.1.0.", port)}
}

// filesDevice has the stripe indices of the examples in RFC 8881 §13.4. Each server's port is its index.
var filesDevice = encode(&v4.Nfsv41FileLayoutDsAddr4{
	NfldaStripeIndices: []uint32{2, 0, 1, 0}, NfldaMultipathDsList: [][]v4.Netaddr4{{at("tcp", 0)}, {at("tcp", 1)}, {at("tcp", 2)}},
})

func files(util uint32, origin uint64, handles ...string) []byte {
	layout := &v4.Nfsv41FileLayout4{NflUtil: util, NflFirstStripeIndex: 2, NflPatternOffset: origin}
	for _, handle := range handles {
		layout.NflFhList = append(layout.NflFhList, []byte(handle))
	}
	return encode(layout)
}

// flexDevice offers the given major versions.
func flexDevice(addresses []v4.Netaddr4, versions ...uint32) []byte {
	var e xdr.Encoder
	e.Uint32(uint32(len(addresses)))
	for _, address := range addresses {
		e.Fixed(encode(&address))
	}
	e.Uint32(uint32(len(versions)))
	for _, version := range versions {
		for _, word := range []uint32{version, 0, 5000, 0, 0} {
			e.Uint32(word)
		}
	}
	return e.Bytes()
}

var usualFlexDevice = flexDevice([]v4.Netaddr4{at("tcp", 0)}, 4, 3)

// flex has mirrors of so many stripes each.
func flex(unit uint64, stripes ...int) []byte {
	var e xdr.Encoder
	e.Uint64(unit)
	e.Uint32(uint32(len(stripes)))
	for _, n := range stripes {
		e.Uint32(uint32(n))
		for i := range n {
			e.Fixed(make([]byte, 16+4+16))
			e.Uint32(2)
			for _, text := range []string{"version 4", fmt.Sprint("f", i), "11", "12"} {
				e.String(text)
			}
		}
	}
	e.Uint64(0)
	return e.Bytes()
}

func decode(kind wire.LayoutType, first uint64, body, device []byte) (*Segment, error) {
	decoder := Decoder{Type: kind, File: "own", Owners: idmap.New(), Device: func(wire.DeviceID) (*Device, error) { return DecodeDevice(kind, device) }}
	return decoder.Decode(wire.Segment{Range: nfs.Range{First: first, Last: nfs.ToEnd}, Body: body})
}

func TestWhereEachUnitLies(t *testing.T) {
	for name, c := range map[string]struct {
		kind         wire.LayoutType
		body, device []byte
		first        uint64
		// want has the port, the handle and the unit within the data file, for each of the first six units.
		want string
	}{
		"sparse":          {wire.FilesLayout, files(unit, 0, "a", "b", "c"), filesDevice, 0, "1b0 0a1 2c2 0a3 1b4 0a5"},
		"one handle":      {wire.FilesLayout, files(unit, 0, "a"), filesDevice, 0, "1a0 0a1 2a2 0a3 1a4 0a5"},
		"no handle":       {wire.FilesLayout, files(unit, 0), filesDevice, 0, "1own0 0own1 2own2 0own3 1own4 0own5"},
		"dense":           {wire.FilesLayout, files(unit|1, 0, "a", "b", "c", "d"), filesDevice, 0, "1c0 0d0 2a0 0b0 1c1 0d1"},
		"a later pattern": {wire.FilesLayout, files(unit|1, 3*unit, "a", "b", "c", "d"), filesDevice, 4 * unit, "0d0 2a0 0b0 1c1 0d1 2a1"},
		"flexible":        {wire.FlexFilesLayout, flex(unit, 4), usualFlexDevice, unit, "0f11 0f22 0f33 0f04 0f15 0f26"},
	} {
		s, err := decode(c.kind, c.first, c.body, c.device)
		if err != nil {
			t.Fatal(name, err)
		}
		var got []string
		for i := range uint64(6) {
			p := s.Locate(c.first+i*unit+5, 2*unit)
			file := s.Mirrors[0][p.Stripe]
			if got = append(got, fmt.Sprintf("%d%s%d", file.Server.Addresses[0].Port(), file.Handle, p.Offset/unit)); p.Offset%unit != 5 || p.Length != unit-5 {
				t.Errorf("%s: unit %d has the piece %+v", name, i, p)
			}
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestLayoutsThatCannotBeUsed(t *testing.T) {
	for want, c := range map[string]struct {
		kind         wire.LayoutType
		body, device []byte
	}{
		"unit of 64 bytes":        {wire.FilesLayout, files(64, 0), filesDevice},
		"2 handles":               {wire.FilesLayout, files(unit, 0, "a", "b"), filesDevice},
		"3 handles":               {wire.FilesLayout, files(unit|1, 0, "a", "b", "c"), filesDevice},
		"before its pattern":      {wire.FilesLayout, files(unit, 1), filesDevice},
		"without a data server":   {wire.FilesLayout, files(unit, 0), encode(&v4.Nfsv41FileLayoutDsAddr4{NfldaStripeIndices: []uint32{0}})},
		"unit of 0 bytes":         {wire.FlexFilesLayout, flex(0, 2), usualFlexDevice},
		"no data server":          {wire.FlexFilesLayout, flex(unit), usualFlexDevice},
		"their number of stripes": {wire.FlexFilesLayout, flex(unit, 2, 1), usualFlexDevice},
		"fewer handles":           {wire.FlexFilesLayout, flex(0, 1), flexDevice(nil, 4, 4, 3)},
		"17":                      {wire.FlexFilesLayout, flex(0, slices.Repeat([]int{1}, 17)...), usualFlexDevice},
	} {
		if _, err := decode(c.kind, 0, c.body, c.device); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAServersAddresses(t *testing.T) {
	device, err := DecodeDevice(wire.FlexFilesLayout, flexDevice([]v4.Netaddr4{
		at("tcp", 1), at("udp", 2), {NaRNetid: "rdma6", NaRAddr: "::1.78.81"}, {NaRNetid: "tcp", NaRAddr: "a.name.8.1"}, {NaRNetid: "tcp6", NaRAddr: "fe80::1%\x1b.8.1"},
	}, 3))
	if s := device.servers[0]; err != nil || s.Name != "rdma [::1]:20049, tcp 127.0.0.1:1" || s.MaxRead != 4096 || s.MaxWrite != nfs.MaxTransfer {
		t.Errorf("got %+v, %v", s, err)
	}
}

func FuzzLayout(f *testing.F) {
	f.Add(true, files(unit|1, 0, "a", "b", "c", "d"), filesDevice, uint64(0), uint64(1<<40))
	f.Add(false, flex(unit, 2, 2), usualFlexDevice, uint64(7), uint64(nfs.ToEnd))
	f.Fuzz(func(t *testing.T, isFiles bool, body, device []byte, first, offset uint64) {
		kind := wire.FlexFilesLayout
		if isFiles {
			kind = wire.FilesLayout
		}
		s, err := decode(kind, first, body, device)
		if err != nil || !s.Covers(offset, nfs.OpenRead) {
			return
		}
		p := s.Locate(offset, nfs.MaxTransfer)
		for _, mirror := range s.Mirrors {
			if file := mirror[p.Stripe]; p.Length < 1 || p.Length > nfs.MaxTransfer || p.Offset > offset || file.Handle == "" || file.Server == nil {
				t.Errorf("offset %d is %+v of %+v", offset, p, file)
			}
		}
	})
}
