package attach

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"rdmafs/internal/nfs/v3/mount"
	"rdmafs/internal/options"
)

// maxExportsShown keeps a message to one readable line.
const maxExportsShown = 12

// looksPrivileged reports whether the server takes the mount's connection to come from a
// privileged port. Linux's takes every RDMA connection to.
func (t *Target) looksPrivileged(export *Export) bool {
	return t.privileged() || export.overRDMA()
}

func (e *Export) overRDMA() bool { return e.client.Info().Protocol == string(options.RDMA) }

// DescribePort says whether a `secure` export would accept the mount's connection.
func (t *Target) DescribePort(export *Export) string {
	switch {
	case export.overRDMA():
		return "not privileged, which Linux's server does not check over RDMA"
	case t.privileged():
		return "privileged"
	default:
		return "not privileged, and the export accepts that"
	}
}

// explainRefusal finds out why the server would not hand over the export. Its own error rarely says.
func (t *Target) explainRefusal(ctx context.Context, host netip.Addr, privileged bool, err error) error {
	if t.kerberosFailure(err) != nil {
		return err
	}
	denied := errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.EPERM)
	if errors.Is(err, syscall.ENOTDIR) {
		return explain(err, "%v is not a directory: mount the directory that holds it", t.Source)
	}
	if !denied && !errors.Is(err, syscall.ENOENT) {
		return fmt.Errorf("cannot mount %v: %w", t.Source, err)
	}
	listing, cancel := context.WithTimeout(ctx, 2*optionalTimeout)
	defer cancel()
	exports, listErr := t.exportsAt(listing, host)
	covering := slices.IndexFunc(exports, func(e mount.Export) bool {
		return strings.HasPrefix(t.Path+"/", strings.TrimSuffix(e.Path, "/")+"/")
	})
	switch {
	case listErr == nil && covering < 0:
		return explain(err, "%s does not export %s: %s", t.Host, t.Path, describeExports(exports))
	case !denied && listErr == nil:
		return explain(err, "%s has no directory %s: check the path; %s", t.Host, t.Path, describeExports(exports))
	case !denied:
		return explain(err, "%s does not export %s: check the path with `exportfs -v` there", t.Host, t.Path)
	case !privileged:
		return explain(err, "%s refused %s, most likely because it wants a privileged source port: "+
			"use version 4 over RDMA, mount as root, or have `insecure` added to the export; if it has that, have this machine added to it", t.Host, t.Path)
	default:
		return explain(err, "%s refused %s: have this machine added to the export's clients in /etc/exports there", t.Host, t.Path)
	}
}

func describeExports(exports []mount.Export) string {
	if len(exports) == 0 {
		return "it exports nothing; add the directory to /etc/exports there and run `exportfs -r`"
	}
	var paths []string
	for _, e := range exports[:min(len(exports), maxExportsShown)] {
		paths = append(paths, strconv.Quote(e.Path))
	}
	if len(exports) > maxExportsShown {
		paths = append(paths, "those that `rdmafs exports` lists")
	}
	return "mount one of " + strings.Join(paths, ", ")
}
