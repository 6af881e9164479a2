package job

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"rdmafs/internal/stats"
)

// traffic is what a mount has done for the run's closing line.
type traffic struct {
	Read, Written, Calls int64
	Waited               time.Duration
	Transports           []string
}

func trafficOf(report *stats.Report) traffic {
	t := traffic{
		Read: report.Cache.BytesRead.Load(), Written: report.Cache.BytesWritten.Load(),
		Calls: report.RPC.Calls.Load(), Waited: report.RPC.Waiting.Total(time.Now()),
	}
	for _, c := range report.Connections {
		if c.Connects > 0 && !slices.Contains(t.Transports, c.Transport()) {
			t.Transports = append(t.Transports, c.Transport())
		}
	}
	return t
}

// since leaves out what a shared mount did before the run joined it.
func (t traffic) since(before traffic) *traffic {
	return &traffic{t.Read - before.Read, t.Written - before.Written, t.Calls - before.Calls, t.Waited - before.Waited, t.Transports}
}

func (t traffic) String() string {
	return fmt.Sprintf("read %s, wrote %s, %d calls over %s, %v waiting for the server",
		humanize.IBytes(uint64(t.Read)), humanize.IBytes(uint64(t.Written)), t.Calls, strings.Join(t.Transports, " and "), t.Waited.Round(time.Millisecond))
}

// closingLine has a part for each mount that has told its traffic.
func closingLine(members []*member) string {
	var parts []string
	for _, m := range slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m.traffic == nil || m.Quiet }) {
		parts = append(parts, fmt.Sprintf("%s: %v", m.Dir, m.traffic))
	}
	return strings.Join(parts, "; ")
}
