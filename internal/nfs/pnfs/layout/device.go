package layout

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
	"rdmafs/internal/rpc/rpcbind"
	"rdmafs/internal/xdr"
)

const (
	maxVersions = 16
	// maxListed bounds the addresses of one server, and maxKept those of them that are tried.
	maxListed, maxKept = 256, 8
	maxAddressText     = 128
)

// Device is what a device id stands for.
type Device struct {
	servers []*Server
	// stripes has an index into servers for each stripe of the files layout.
	stripes []int
	// version is the place of NFS version 3 among those of a flexible file device.
	version int
}

// Server is one data server.
type Server struct {
	// Version is 4 in the files layout. In the other it is 3, or 0 for a server that offers only versions that we lack.
	Version uint32
	// Addresses has those for RDMA first, and leaves out unknown transports.
	Addresses []Address
	// MaxRead and MaxWrite are for version 3.
	MaxRead, MaxWrite int
	// Name lists the addresses.
	Name string
}

// Address is one way to a server.
type Address struct {
	netip.AddrPort
	RDMA bool
}

func (a Address) String() string {
	if a.RDMA {
		return "rdma " + a.AddrPort.String()
	}
	return "tcp " + a.AddrPort.String()
}

// DecodeDevice reads the body of GETDEVICEINFO's result (RFC 8881 §13.3, RFC 8435 §4.1).
func DecodeDevice(kind wire.LayoutType, body []byte) (*Device, error) {
	d, device := xdr.NewDecoder(body), &Device{}
	if kind == wire.FilesLayout {
		device.decodeFiles(d)
	} else {
		device.decodeFlexFiles(d)
	}
	return device, d.Err()
}

func (device *Device) decodeFiles(d *xdr.Decoder) {
	for range d.Length(maxStripes) {
		device.stripes = append(device.stripes, d.Length(maxStripes))
	}
	for range d.Length(maxStripes) {
		server := decodeServer(d)
		server.Version = wire.Version
		device.servers = append(device.servers, server)
	}
	if len(device.stripes) == 0 || slices.Max(device.stripes) >= len(device.servers) {
		d.Failf("stripes without a data server")
	}
}

func (device *Device) decodeFlexFiles(d *xdr.Decoder) {
	server := decodeServer(d)
	device.servers = []*Server{server}
	for i := range d.Length(maxVersions) {
		version, _, maxRead, maxWrite, _ := d.Uint32(), d.Uint32(), d.Uint32(), d.Uint32(), d.Bool()
		if version == 3 && server.Version == 0 {
			device.version, server.Version = i, version
			server.MaxRead, server.MaxWrite = transferSize(maxRead), transferSize(maxWrite)
		}
	}
}

func transferSize(offered uint32) int {
	return nfs.TransferSize(uint64(cmp.Or(offered, nfs.MaxTransfer)), 0)
}

// decodeServer reads a multipath_list4.
func decodeServer(d *xdr.Decoder) *Server {
	var overRDMA, overTCP []Address
	for range d.Length(maxListed) {
		netid := d.String(maxAddressText)
		switch at, valid := rpcbind.ParseUniversal(d.String(maxAddressText)); {
		case !valid, at.Addr().Zone() != "": // A zone is that of the server's machine.
		case netid == "rdma", netid == "rdma6":
			overRDMA = append(overRDMA, Address{at, true})
		case netid == "tcp", netid == "tcp6":
			overTCP = append(overTCP, Address{at, false})
		}
	}
	server := &Server{Addresses: slices.Concat(overRDMA[:min(len(overRDMA), maxKept)], overTCP[:min(len(overTCP), maxKept)])}
	var names []string
	for _, address := range server.Addresses {
		names = append(names, address.String())
	}
	server.Name = cmp.Or(strings.Join(names, ", "), "no known address")
	return server
}
