package rig

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"strconv"
)

// LabService is one of the lab's ports on the host, as an offset from LAB_PORT.
type LabService int

// The lab's services.
const (
	LabRDMA    LabService = 53
	LabTCP     LabService = 49
	LabMount   LabService = 48
	LabLock    LabService = 45
	LabRpcbind LabService = 11
	LabKDC     LabService = 88
	LabQuota   LabService = 75
	// LabGanesha is not in the VM: it is where the tests start that server.
	LabGanesha LabService = 149
)

// Port returns the service's port on 127.0.0.1.
func (s LabService) Port() int {
	base, _ := strconv.Atoi(cmp.Or(os.Getenv("LAB_PORT"), "22000"))
	return base + int(s)
}

// Addr returns where the host reaches the service.
func (s LabService) Addr() netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(s.Port()))
}

// Knfsd returns one of the lab's exports, as the host reaches it.
func Knfsd(path, version, protocol string) Export {
	if kernel := os.Getenv("LAB_KERNEL"); kernel != "" && kernel != "6.12" { // It has no siw.
		protocol = "tcp"
	}
	service := map[string]LabService{"rdma": LabRDMA, "tcp": LabTCP}[protocol]
	return Export{
		Source:  "127.0.0.1:" + path,
		Options: fmt.Sprintf("vers=%s,proto=%s,port=%d,mountport=%d,nlmport=%d", version, protocol, service.Port(), LabMount.Port(), LabLock.Port()),
	}
}
