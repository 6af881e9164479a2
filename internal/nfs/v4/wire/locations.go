package wire

import (
	"strings"

	"rdmafs/internal/nfs"
	"rdmafs/internal/xdr"
)

// maxLocations bounds the places that are tried for one referral.
const maxLocations = 8

func decodePathname(d *xdr.Decoder) string {
	var path strings.Builder
	for range d.Length(nfs.MaxPath / 2) {
		path.WriteString("/" + d.String(nfs.MaxName))
	}
	return "/" + strings.TrimPrefix(path.String(), "/")
}

// decodeLocations reads fs_locations (RFC 8881 §11.16).
func decodeLocations(d *xdr.Decoder) (locations []nfs.Location) {
	decodePathname(d) // Its path on this server.
	for range d.Length(maxOpaque) {
		first := len(locations)
		for range d.Length(maxOpaque) {
			if host := d.String(maxOpaque); len(locations) < maxLocations {
				locations = append(locations, nfs.Location{Host: host})
			}
		}
		for i, path := first, decodePathname(d); i < len(locations); i++ {
			locations[i].Path = path
		}
	}
	return locations
}
