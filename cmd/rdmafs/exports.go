package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"rdmafs/internal/nfs/attach"
)

var exportsCommand = command{
	name: "exports", operands: "HOST", summary: "List what a server exports, and to whom.",
	define: func(flags *pflag.FlagSet) runner {
		list := optionsFlag(flags)
		return func(ctx context.Context, log *logrus.Logger, operands []string) error {
			source := rootOf(operands[0])
			settings, err := parseMount(source, list())
			if err != nil {
				return err
			}
			target, err := attach.NewTarget(source, settings.Server, log)
			if err != nil {
				return err
			}
			exports, err := target.Exports(ctx)
			if err != nil {
				return err
			}
			w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			for _, export := range exports {
				fmt.Fprintf(w, "%s\t%s\n", printable(export.Path), printable(cmp.Or(strings.Join(export.Clients, ","), "*")))
			}
			return w.Flush()
		}
	},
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
