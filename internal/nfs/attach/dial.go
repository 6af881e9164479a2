package attach

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/nfs/groups"
	"rdmafs/internal/options"
	"rdmafs/internal/rpc"
	"rdmafs/internal/stats"
	"rdmafs/internal/sys/userns"
)

// Dialled is an export together with all that was said about it, for the layers above to obey.
type Dialled struct {
	*Export
	Source  string
	Options *options.Mount
	Log     *logrus.Logger

	use    atomic.Uint32
	target *Target
}

// Use is a way to use an export. They do not mix: a server does not recall
// a delegation for its holder's own changes, so a cache would miss them.
type Use uint32

// The uses.
const (
	Directly Use = iota + 1
	ForCache
)

// Claim reports whether the export is free for a use, and reserves it. Only Directly can be claimed again.
func (d *Dialled) Claim(use Use) bool {
	return d.use.CompareAndSwap(0, uint32(use)) || use == Directly && Use(d.use.Load()) == Directly
}

// Dial parses a source and its mount options, and attaches to the export. A nil log discards.
func Dial(ctx context.Context, source, mountOptions string, log *logrus.Logger) (*Dialled, error) {
	parsed, err := options.Parse(mountOptions)
	if err != nil {
		return nil, err
	}
	if parsed.Daemon.Remount {
		return nil, errors.New("option remount is only for a mount that exists: drop it, or run `rdmafs mount DIR -o remount,OPTIONS`")
	}
	target, err := NewTarget(source, parsed.Server, log)
	if err != nil {
		return nil, err
	}
	export, err := target.Attach(ctx)
	if err != nil {
		return nil, err
	}
	if export.chooseGroups(); export.Ops.Limits().Version != string(options.V3) {
		export.followReferrals()
	}
	return &Dialled{Export: export, Source: target.String(), Options: parsed, Log: target.Log, target: export.security.target}, nil
}

func (e *Export) chooseGroups() {
	if e.SendsGroups() {
		e.Ops = groups.Wrap(e.Ops, userns.Self(), e.security.target.Log)
	}
}

// SetTimeouts changes timeo and retrans for the waits that begin from now on.
func (d *Dialled) SetTimeouts(settings options.Server) {
	d.target.timeouts.Store(&rpc.Timeouts{Timeout: settings.Timeout, Retransmits: settings.Retransmits})
}

// Report returns the export's state and its live counters.
func (d *Dialled) Report() *stats.Report {
	report := &stats.Report{Source: d.Source}
	d.Describe(report)
	var quota []string
	if address := d.Options.Server.Address; address != "" {
		quota = append(quota, "addr="+address)
	}
	if port := d.Options.Server.QuotaPort; port != 0 {
		quota = append(quota, fmt.Sprint("rquotaport=", port))
	}
	report.QuotaOptions = strings.Join(quota, ",")
	return report
}

// Origin tells apart the servers and the security flavors that data can come from.
func (d *Dialled) Origin() string {
	t := d.target
	return fmt.Sprintln(strings.ToLower(t.hostName()), t.Settings.Port, t.Settings.RDMAPort, d.flavor)
}
