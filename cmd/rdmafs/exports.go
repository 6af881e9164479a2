package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/nfs/attach"
	"rdmafs/internal/options/named"
)

func exportsCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "exports HOST", Args: cobra.ExactArgs(1),
		Short:             "List what a server exports, and to whom.",
		ValidArgsFunction: manual.Operands(manual.Sources),
	}
	list := optionsFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		source := rootOf(operands[0])
		if name, _, isNamed := named.Split(operands[0]); isNamed && named.Exists(name) { // host: is a host otherwise.
			source = operands[0]
		}
		source, merged, err := expandSource(source, list())
		if err != nil {
			return err
		}
		settings, err := parseMount(source, merged)
		if err != nil {
			return err
		}
		target, err := attach.NewTarget(source, settings.Server, log)
		if err != nil {
			return err
		}
		exports, err := target.Exports(cmd.Context())
		if err != nil {
			return err
		}
		w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		for _, export := range exports {
			fmt.Fprintf(w, "%s\t%s\n", printable(export.Path), printable(cmp.Or(strings.Join(export.Clients, ","), "*")))
		}
		return w.Flush()
	}
	return cmd
}

// rootOf returns a source on a host, which may be given as a name, an address or any source.
func rootOf(host string) string {
	if address, err := netip.ParseAddr(host); err == nil && address.Is6() {
		return "[" + host + "]:/"
	}
	if strings.Contains(host, ":/") {
		return host
	}
	return "nfs://" + strings.TrimSuffix(host, ":")
}
