package main

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"rdmafs/internal/daemon/control"
	"rdmafs/internal/stats"
)

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Args: cobra.NoArgs,
		Short: "Show your mounts, those of jobs and containers too.",
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(*cobra.Command, []string) error {
		rows := []listRow{}
		for _, entry := range control.List() {
			rows = append(rows, rowOf(entry))
		}
		if *asJSON {
			return printJSON(rows)
		}
		w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(w, "ID\tPID\tKIND\tSTATE\tSOURCE\tTRANSPORT\tDIR")
		for _, r := range rows {
			pid := "-"
			if r.PID != 0 {
				pid = fmt.Sprint(r.PID)
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", r.ID, pid, r.Kind, r.State, cmp.Or(r.Source, "-"), cmp.Or(r.Transport, "-"), cmp.Or(r.MountPoint, "-"))
		}
		return w.Flush()
	}
	return cmd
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
	Transport  string       `json:"transport,omitempty"`
}

func rowOf(e control.Entry) listRow {
	row := listRow{ID: e.ID, PID: e.PID, Kind: e.Kind, State: "silent", Source: printable(e.Source), MountPoint: printable(e.Dir)}
	if e.Dead {
		row.State = "dead"
	} else if e.Report != nil {
		row.State, row.Started, row.Build = "waiting", e.Report.Started, printable(e.Report.Build)
		row.Transport = printable(transportsInUse(e.Report))
		if e.Report.Stalled == "" && slices.ContainsFunc(e.Report.Connections, func(c stats.Connection) bool { return c.Up() }) {
			row.State = "up"
		}
	}
	return row
}

// transportsInUse is one word, such as rdma/verbs or tcp, so that scripts can count columns. It is empty while nothing is connected.
func transportsInUse(report *stats.Report) string {
	var names []string
	for _, c := range report.Connections {
		if c.Up() {
			names = append(names, path.Join(c.Protocol, c.Provider))
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ",")
}
