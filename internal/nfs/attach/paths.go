package attach

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	nfs3 "rdmafs/internal/nfs/v3"
	"rdmafs/internal/options"
	"rdmafs/internal/rpc"
	"rdmafs/internal/stats"
)

// refusalMemory is how long the export's refusal of TCP is believed.
const refusalMemory = time.Minute

// addPaths adds the further connections, and TCP as a standby for a mount that chose RDMA by itself.
func (t *Target) addPaths(export *Export) {
	if greeting := nfs3.Greeting(export.Ops.Root().Handle); greeting != nil {
		export.client.Greet(greeting)
	}
	names := append([]string{t.hostName()}, t.Settings.OtherHosts...)
	hosts := []*host{export.host}
	for _, name := range t.Settings.OtherHosts {
		hosts = append(hosts, t.newHost(name, netip.Addr{}))
	}
	for i := 1; i < max(t.Settings.Connections, len(hosts)); i++ {
		export.client.AddPath(names[i%len(hosts)], t.dialer(export.provider, hosts[i%len(hosts)], export))
	}
	if t.isOptional(route{provider: export.provider}) {
		export.client.AddStandby(t.standbyDialer(export))
	}
}

// standbyDialer connects over TCP only after a trial mount has shown that the export accepts
// us that way. Otherwise calls that should wait for RDMA would be refused, and writes lost.
func (t *Target) standbyDialer(export *Export) rpc.Dialer {
	v := &visitor{host: export.host}
	var refusal error
	var refused time.Time
	return func(ctx context.Context, link *stats.Link, previous rpc.TransportInfo) (rpc.Transport, error) {
		if refusal != nil && time.Since(refused) < refusalMemory {
			return nil, refusal
		}
		return v.dial(ctx, func(address netip.Addr) (rpc.Transport, error) {
			err := t.tryTCP(ctx, address, export)
			if err != nil && ctx.Err() == nil && !errors.Is(err, ErrUnreachable) && t.kerberosFailure(err) == nil {
				if refusal == nil {
					t.Log.Warnf("waiting for RDMA, because TCP will not do: %v", err)
				}
				refusal, refused = err, time.Now()
			}
			if err != nil {
				return nil, err
			}
			return t.dialNFS(ctx, route{address: address}, export, link, previous)
		})
	}
}

func (t *Target) tryTCP(ctx context.Context, address netip.Addr, export *Export) error {
	trial := Target{Source: t.Source, Settings: t.Settings, Log: silentLog(), initiator: t.initiator, mountHost: t.mountHost}
	trial.Settings.Address = address.String()
	trial.Settings.Protocol, trial.Settings.Connections, trial.Settings.OtherHosts = options.TCP, 1, nil
	trial.Settings.Versions = []options.Version{options.Version(export.Ops.Limits().Version)}
	trial.Settings.Security = []string{export.flavor.String()}
	tried, err := trial.attachHere(ctx)
	if err != nil {
		return err
	}
	defer tried.Close(ctx)
	if tried.Ops.Root().Handle != export.Ops.Root().Handle {
		return fmt.Errorf("the TCP port of %s leads to another export than its RDMA port", t.Host)
	}
	return nil
}
