// Package attach gets from a source and its options to a working export: it resolves
// the host, picks a transport and a version, and explains each way that this can fail.
package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/pnfs"
	"rdmafs/internal/nfs/v3/nlm"
	nfs4 "rdmafs/internal/nfs/v4"
	"rdmafs/internal/options"
	"rdmafs/internal/rdma/providers"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/gss"
	"rdmafs/internal/rpc/rpcsec"
	"rdmafs/internal/stats"
	"rdmafs/internal/sys/userns"
)

const (
	resolveTimeout = 5 * time.Second
	// setUpTimeout bounds the calls that a mount makes once it has a connection. None waits for a grace period.
	setUpTimeout = 20 * time.Second
	// setUpCalls is about the most of them. Each may take as long as the connection did.
	setUpCalls = 24
	// FarewellTimeout bounds telling the server that the mount is gone.
	FarewellTimeout = 2 * time.Second
)

// Target is an export to attach to.
type Target struct {
	options.Source
	Settings options.Server
	Log      *logrus.Logger
	// Observe, if set, is told the outcome of each step. A problem need not be the end.
	Observe func(step, finding string, problem error)

	initiator *gss.Initiator
	// mountHost is where the MOUNT service runs, or nil if that is on the server.
	mountHost *host
	// entry is the name that the first connection is made to: the source's host, or one of remoteports if that is down.
	entry string
	// localPorts is what localports= stood for when the export was attached.
	localPorts []localPort
	// timeouts holds those of the latest remount, if any. The targets of referrals share it.
	timeouts *atomic.Pointer[rpc.Timeouts]
}

// ErrUnreachable is wrapped by the failures that may pass by themselves.
var ErrUnreachable = errors.New("the server cannot be reached")

// NewTarget parses a source. A nil log discards.
func NewTarget(source string, settings options.Server, log *logrus.Logger) (*Target, error) {
	parsed, err := options.ParseSource(source)
	settings.Port = cmp.Or(settings.Port, parsed.Port)
	initiator := gss.NewInitiator(parsed.Host, gss.Credentials{Keytab: settings.Keytab, Cache: settings.TicketCache, Principal: settings.Principal})
	t := &Target{Source: parsed, Settings: settings, Log: cmp.Or(log, silentLog()), initiator: initiator, timeouts: new(atomic.Pointer[rpc.Timeouts])}
	if name := settings.MountHost; name != "" && name != t.hostName() {
		t.mountHost = t.newHost(name, netip.Addr{})
	}
	return t, err
}

func silentLog() *logrus.Logger {
	log := logrus.New()
	log.SetOutput(io.Discard)
	return log
}

// Export is the connection to one export. Package export puts the layers on it.
type Export struct {
	Ops       nfs.Ops
	client    *rpc.Client
	counters  *stats.Client
	flavor    rpc.Flavor
	security  *security
	identity  *identity
	callbacks *nfs4.Callbacks
	// provider is empty for TCP. lag is how long the first connection took.
	provider string
	host     *host
	// pool begins with host.
	pool *pool
	// source is the local address that the first connection was given, or the zero value.
	source netip.Addr
	lag    time.Duration
	// warnFewerPaths is shared by the server and its data servers.
	warnFewerPaths sync.Once
	// lacksVersion says that the connection refused a version that was tried.
	lacksVersion bool
	// locks is version 3's lock manager, or nil.
	locks *nlm.Manager
	// layouts is nil on version 3, and where the options rule pNFS out.
	layouts *pnfs.Client
	// leave tells the server's side services that the mount is gone, and may be nil.
	leave func(context.Context)
}

func (t *Target) attachHere(ctx context.Context) (_ *Export, err error) {
	if t.localPorts, err = findLocalPorts(t.Settings.LocalPorts); err != nil {
		return nil, err
	}
	addresses, err := t.resolveReachable(ctx, t.hostName())
	t.observe("Address", fmt.Sprint(addresses), err)
	if err != nil {
		return nil, err
	}
	remotePorts, err := t.findRemotePorts(ctx)
	if err != nil {
		return nil, err
	}
	export, passed, err := t.enter(ctx, t.hostName(), addresses)
	if errors.Is(err, ErrUnreachable) && ctx.Err() == nil {
		export, passed, err = t.enterElsewhere(ctx, addresses, remotePorts, err)
		remotePorts = append(remotePorts, remotePort{t.hostName(), addresses[0]})
	}
	if err != nil {
		return nil, err
	}
	t.addPaths(export, remotePorts)
	// Finding the way is no failure.
	export.counters.FailedConnects.Store(0)
	export.counters.BadCalls.Store(0)
	t.announce(export, passed, providers.Devices())
	return export, nil
}

// announce names the transport in one line. That is a warning if the machine has RDMA devices, and TCP was nobody's choice.
func (t *Target) announce(export *Export, passed routesError, devices []string) {
	way, level := export.way(), logrus.InfoLevel
	if export.provider == "" && t.Settings.Protocol != options.TCP && len(devices) > 0 {
		way, level = fmt.Sprintf("%s, although this machine has the RDMA device %s", way, strings.Join(devices, ", ")), logrus.WarnLevel
	}
	if len(passed) > 0 {
		way += "; not " + passed.Error()
	}
	if principal := export.Principal(); principal != "" {
		way = fmt.Sprintf("%s; sec=%v as %s", way, export.flavor, principal)
	}
	t.Log.Logf(level, "%v: NFS %s over %s", t.Source, export.Ops.Limits().Version, way)
}

// enter attaches at one of a name's addresses, and says why not on the routes that it has passed.
func (t *Target) enter(ctx context.Context, name string, addresses []netip.Addr) (*Export, routesError, error) {
	t.entry = name
	routes := t.routes(addresses)
	export, passed, err := t.attachOn(ctx, routes)
	if err != nil && export.lacksVersion && !errors.Is(err, nfs.ErrMoved) && t.isOptional(route{provider: export.provider}) && ctx.Err() == nil && t.kerberosFailure(err) == nil {
		passed = append(passed, failure{route{provider: export.provider}, err})
		export, err = t.attachOverTCP(ctx, routes, err)
	}
	return export, passed, err
}

// attachOn attaches on the first of routes that connects. Beside an error, the export only tells how far it came.
func (t *Target) attachOn(ctx context.Context, routes []route) (export *Export, passed routesError, err error) {
	export = &Export{counters: &stats.Client{}, callbacks: nfs4.NewCallbacks()}
	export.security = &security{target: t, export: export, kerberos: map[rpc.Flavor]*rpcsec.Authenticator{}}
	if passed, err = t.connect(ctx, routes, export); err != nil {
		return export, nil, err
	}
	readSize, writeSize := t.Settings.ReadSize, t.Settings.WriteSize
	t.fitTransfers(export)
	export.identity = t.claimIdentity()
	if err = t.negotiate(ctx, export); err != nil {
		export.identity.release(export.identity.inherited)
		export.security.close(ctx)
		export.client.Close()
		t.Settings.ReadSize, t.Settings.WriteSize = readSize, writeSize
	}
	return export, passed, err
}

// attachOverTCP follows a failure over RDMA, where a server may have fewer versions. ONTAP before 9.14.1 has only 4.0 there.
func (t *Target) attachOverTCP(ctx context.Context, routes []route, overRDMA error) (*Export, error) {
	export, _, err := t.attachOn(ctx, slices.DeleteFunc(routes, route.isRDMA))
	switch {
	case err == nil, ctx.Err() != nil:
		return export, err
	case !errors.Is(overRDMA, errNoVersion):
		return nil, overRDMA
	case errors.Is(err, errNoVersion):
		return nil, err
	default:
		return nil, fmt.Errorf("%v; over TCP, %w", overRDMA, err) //nolint:errorlint // Only TCP's failure may pass.
	}
}

// negotiate attaches with the first version that works. A path can be
// exported to one version and not another, so a refusal moves on too.
func (t *Target) negotiate(outer context.Context, export *Export) error {
	limit := (setUpTimeout + setUpCalls*export.lag).Round(time.Second)
	ctx, cancel := context.WithTimeout(outer, limit)
	defer cancel()
	var refusal error
	for _, version := range t.Settings.Versions {
		attach := t.attachVersion4
		if version == options.V3 {
			attach = t.attachVersion3
		} else if refusal != nil {
			continue // The minor versions share their exports.
		}
		err := attach(ctx, export, version)
		referred, isReferred := errors.AsType[*nfs.Referral](err)
		switch {
		case isReferred: // Version 3 would mount the empty directory beneath.
			return &referredError{referred, export.security.strongest()}
		case err == nil:
			t.observe("Version "+string(version), "the server has it", nil)
			return nil
		case outer.Err() != nil:
			return outer.Err()
		case t.kerberosFailure(err) != nil:
			return t.kerberosFailure(err)
		case ctx.Err() != nil && export.flavor.IsKerberos():
			return explain(ErrUnreachable, "%s did not answer under Kerberos within %v: check that gssproxy or rpc.svcgssd runs there", t.Host, limit)
		case ctx.Err() != nil:
			return explain(ErrUnreachable, "%s answered at first but not for %s within %v: check the server's log", t.Host, t.Path, limit)
		case errors.Is(err, errNoVersion):
			export.lacksVersion = true
			t.observe("Version "+string(version), "", errNoVersion)
		default:
			t.observe("Version "+string(version), "the server has it", nil)
			refusal = cmp.Or(refusal, err)
		}
	}
	if refusal != nil {
		return refusal
	}
	return t.explainVersions(ctx, export)
}

func (t *Target) hostName() string { return cmp.Or(t.Settings.Address, t.Host) }

func (t *Target) observe(step, finding string, problem error) {
	if t.Observe != nil {
		t.Observe(step, finding, problem)
	}
}

func (t *Target) resolve(ctx context.Context, host string) (addresses []netip.Addr, err error) {
	if literal, notLiteral := netip.ParseAddr(host); notLiteral == nil {
		addresses = []netip.Addr{literal}
	} else {
		ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
		defer cancel()
		addresses, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return nil, explain(ErrUnreachable, "cannot find the host %q (%s): check the name, or give an IP address", host, dns.Err)
	}
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	if t.Settings.IPv6Only && err == nil {
		if addresses = slices.DeleteFunc(addresses, netip.Addr.Is4); len(addresses) == 0 {
			err = fmt.Errorf("%s has no IPv6 address: use proto=%s", host, t.Settings.Protocol)
		}
	}
	return addresses, err
}

// clientConfig describes the mount's own connection.
func (t *Target) clientConfig(counters *stats.Client) rpc.Config {
	return rpc.Config{
		Server: t.Host, Probe: nfsProbe, Flavor: rpc.AuthSys, Self: userns.Self(),
		FirstConnect: t.slowServerWait(), Timeout: t.Settings.Timeout, Retransmits: t.Settings.Retransmits, GiveUp: t.Settings.GiveUp,
		Revised: t.timeouts, Stats: counters, Log: t.Log,
	}
}

// Describe fills in what the export knows of a report.
func (e *Export) Describe(report *stats.Report) {
	limits := e.Ops.Limits()
	report.Version, report.ReadSize, report.WriteSize = limits.Version, limits.MaxRead, limits.MaxWrite
	report.Security, report.RPC, report.Connections = e.flavor.String(), e.counters, e.client.Connections()
	report.Stalled, report.TransportSecurity, report.POSIXACLs = e.security.stalled(), string(e.security.target.Settings.TLS.Policy), limits.POSIXACLs
	e.layouts.Describe(report)
}

// Summary says in one line where the export is, and how it is reached.
func (e *Export) Summary() string {
	return fmt.Sprintf("%v, sec=%v, over %s", e.security.target.Source, e.flavor, e.way())
}

// Origin tells apart the servers and the security flavors that data can come from.
func (e *Export) Origin() string {
	t := e.security.target
	return fmt.Sprintln(strings.ToLower(t.hostName()), t.Settings.Port, t.Settings.RDMAPort, e.flavor)
}

// SetTimeouts changes timeo and retrans for the waits that begin from now on, beyond the export's referrals too.
func (e *Export) SetTimeouts(settings options.Server) {
	e.security.target.timeouts.Store(&rpc.Timeouts{Timeout: settings.Timeout, Retransmits: settings.Retransmits})
}

// Close gives back what the server holds, if it answers promptly, and disconnects.
func (e *Export) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, FarewellTimeout)
	defer cancel()
	err := e.Ops.Close(ctx)
	if e.leave != nil {
		e.leave(ctx)
	}
	e.security.close(ctx)
	e.client.Close()
	e.identity.release(err != nil)
	return err
}
