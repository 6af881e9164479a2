package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/daemon/control"
	"rdmafs/internal/nfs/attach"
	"rdmafs/internal/nfs/rquota"
	"rdmafs/internal/options"
	"rdmafs/internal/options/named"
	"rdmafs/internal/sys/accounts"
)

// overQuota is the status that quota(1) has for it.
const overQuota = 1

func quotaCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "quota DIR|SOURCE", Args: cobra.ExactArgs(1),
		Short:             "Show your and your groups' use of a server's disk, and the limits.",
		ValidArgsFunction: manual.Operands(mountPoints),
	}
	list := optionsFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		source, known, err := sourceOf(operands[0])
		if err != nil {
			return err
		}
		settings, err := parseMount(source, known+","+list())
		if err != nil {
			return err
		}
		target, err := attach.NewTarget(source, settings.Server, log)
		if err != nil {
			return err
		}
		quotas, err := target.Quotas(cmd.Context())
		if err != nil {
			return err
		}
		return writeQuotas(os.Stdout, printable(source), quotas)
	}
	return cmd
}

// sourceOf takes a source, a named export or any path in a mount. For a mount it returns the options that lead to its RQUOTA service too.
func sourceOf(operand string) (source, list string, _ error) {
	if _, err := options.ParseSource(operand); err == nil {
		return operand, "", nil
	}
	if first, _, _ := strings.Cut(operand, "/"); named.IsPath(operand) && !isLocal(first) {
		return expandSource(operand, "")
	}
	entry, err := control.Holding(operand)
	if err != nil {
		return "", "", err
	}
	if report, err := control.Report(entry.Mount); err == nil {
		return report.Source, report.QuotaOptions, nil
	}
	return entry.Source, "", nil
}

func writeQuotas(out io.Writer, source string, quotas []rquota.Quota) error {
	if len(quotas) == 0 {
		_, err := fmt.Fprintf(out, "Disk quotas on %s: none\n", source)
		return err
	}
	fmt.Fprintf(out, "Disk quotas on %s, in blocks of 1 KiB:\n", source)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "for\tblocks\tquota\tlimit\tgrace\tfiles\tquota\tlimit\tgrace")
	var outcome error
	for _, q := range quotas {
		kind, find := "user", accounts.UserName
		if q.Group {
			kind, find = "group", accounts.GroupName
		}
		name, _ := find(q.ID)
		fmt.Fprintf(w, "%s %s\t%s\t%s\n", kind, cmp.Or(name, fmt.Sprint(q.ID)), useColumns(q.Bytes, 1024), useColumns(q.Files, 1))
		if q.Bytes.Exceeded() || q.Files.Exceeded() {
			outcome = &exitError{status: overQuota}
		}
	}
	return cmp.Or(w.Flush(), outcome)
}

func useColumns(u rquota.Use, unit uint64) string {
	star, grace := "", "-"
	if u.Exceeded() {
		star = "*"
	}
	if u.Soft > 0 && u.Used > u.Soft {
		switch day := 24 * time.Hour; {
		case u.Grace == 0:
			grace = "none"
		case u.Grace >= 2*day:
			grace = fmt.Sprintf("%ddays", u.Grace.Round(day)/day)
		default:
			grace = fmt.Sprintf("%02d:%02d", u.Grace/time.Hour, u.Grace%time.Hour/time.Minute)
		}
	}
	return fmt.Sprintf("%d%s\t%d\t%d\t%s", (u.Used+unit-1)/unit, star, u.Soft/unit, u.Hard/unit, grace)
}
