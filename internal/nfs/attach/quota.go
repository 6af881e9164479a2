package attach

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"rdmafs/internal/nfs/rquota"
	"rdmafs/internal/rpc"
	"rdmafs/internal/stats"
	"rdmafs/internal/sys/userns"
)

// Quotas returns the user's and the groups' quotas on the target's filesystem.
func (t *Target) Quotas(ctx context.Context) (quotas []rquota.Quota, err error) {
	addresses, err := t.resolve(ctx, t.hostName())
	for _, host := range addresses {
		if quotas, err = t.quotasAt(ctx, host); !isAbsent(err) {
			break
		}
	}
	return quotas, err
}

func (t *Target) quotasAt(ctx context.Context, host netip.Addr) (quotas []rquota.Quota, _ error) {
	port := t.Settings.QuotaPort
	if port == 0 {
		port = t.registeredPort(ctx, host, rquota.Program, rquota.Version)
	}
	if port == 0 {
		return nil, explain(ErrUnreachable, "rpcbind on %s names no RQUOTA service over TCP: start rpc.rquotad there, or set rquotaport=", t.Host)
	}
	client, err := t.briefClient(ctx, rquota.Program, rquota.Version, func(ctx context.Context, link *stats.Link, _ rpc.TransportInfo) (rpc.Transport, error) {
		return t.dialService(ctx, netip.AddrPortFrom(host, port), "RQUOTA", "rquotaport", link)
	})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	self := userns.Self()
	groups := slices.Compact(slices.Sorted(slices.Values(append([]uint32{self.GID}, self.Groups...))))
	for i, id := range append([]uint32{self.UID}, groups...) {
		who := &rpc.Identity{UID: self.UID, GID: self.GID}
		if i > 0 { // A group's quota is told only to a member, and a call cannot carry every group.
			who.Groups = []uint32{id}
		}
		quota, err := rquota.Get(ctx, client, who, t.Path, i > 0, id)
		if err != nil && (i == 0 || !errors.Is(err, syscall.EPERM)) {
			return nil, fmt.Errorf("asking %s for the quota on %s: %w", t.Host, t.Path, err)
		} else if quota != nil {
			quotas = append(quotas, *quota)
		}
	}
	return quotas, nil
}
