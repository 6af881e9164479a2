package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"rdmafs/internal/control"
	"rdmafs/internal/stats"
)

var listCommand = command{
	name: "list", summary: "Show your mounts, those of jobs and containers too.",
	define: func(flags *pflag.FlagSet) runner {
		asJSON := flags.Bool("json", false, "print JSON")
		return func(context.Context, *logrus.Logger, []string) error {
			rows := []listRow{}
			for _, entry := range control.List() {
				rows = append(rows, rowOf(entry))
			}
			if *asJSON {
				return printJSON(rows)
			}
			w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(w, "ID\tPID\tKIND\tSTATE\tSOURCE\tDIR")
			for _, r := range rows {
				pid := "-"
				if r.PID != 0 {
					pid = fmt.Sprint(r.PID)
				}
				fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", r.ID, pid, r.Kind, r.State, cmp.Or(r.Source, "-"), cmp.Or(r.MountPoint, "-"))
			}
			return w.Flush()
		}
	},
}

// listRow is one mount. The JSON names are part of the command's interface.
type listRow struct {
	ID         string       `json:"id"`
	PID        int          `json:"pid"`
	Kind       control.Kind `json:"kind"`
	State      string       `json:"state"`
	Source     string       `json:"source"`
	MountPoint string       `json:"mount_point"`
	Started    time.Time    `json:"started,omitzero"`
	Build      string       `json:"build,omitempty"`
}

func rowOf(e control.Entry) listRow {
	row := listRow{ID: e.ID, PID: e.PID, Kind: e.Kind, State: "silent", Source: printable(e.Source), MountPoint: printable(e.Dir)}
	if e.Dead {
		row.State = "dead"
	} else if e.Report != nil {
		row.State, row.Started, row.Build = "waiting", e.Report.Started, printable(e.Report.Build)
		if e.Report.Stalled == "" && slices.ContainsFunc(e.Report.Connections, func(c stats.Connection) bool { return c.Up() }) {
			row.State = "up"
		}
	}
	return row
}
