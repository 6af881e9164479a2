package wire

import (
	"bytes"

	"rdmafs/internal/rpc"
	"rdmafs/internal/xdr"
)

const (
	maxFlavors = 32
	// lastService is privacy. The services count from 1, in the order of their pseudo-flavors (RFC 2623 §4.2).
	lastService = 3
)

// kerberosOID is 1.2.840.113554.1.2.2. Some servers put its DER tag and length first.
var kerberosOID = []byte{0x2a, 0x86, 0x48, 0x86, 0xf7, 0x12, 0x01, 0x02, 0x02}

// SecInfo asks which flavors a name in the current directory accepts, or with no name the current object.
func (c *Compound) SecInfo(name string, out *[]rpc.Flavor) {
	decode := func(r *rpc.Reply) {
		*out = nil
		for range r.Length(maxFlavors) {
			*out = append(*out, decodeFlavor(&r.Decoder))
		}
	}
	if name != "" {
		c.add(OpSecInfo, 2*maxOpaque, decode).String(name)
		return
	}
	const currentHandle = 0
	c.add(OpSecInfoNoName, 2*maxOpaque, decode).Uint32(currentHandle)
}

func decodeFlavor(d *xdr.Decoder) rpc.Flavor {
	flavor := rpc.Flavor(d.Uint32())
	if flavor != rpc.AuthGSS {
		return flavor
	}
	mechanism := d.Opaque(maxOpaque)
	d.Uint32() // The quality of protection.
	if service := d.Uint32(); bytes.HasSuffix(mechanism, kerberosOID) && service >= 1 && service <= lastService {
		return rpc.Krb5 + rpc.Flavor(service-1)
	}
	return flavor
}
