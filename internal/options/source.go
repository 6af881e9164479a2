package options

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// Source is an export: host:/path, [ipv6]:/path or nfs://host[:port]/path.
type Source struct {
	Host string
	// Port is 0 unless a URL gave it. It then stands for the port= option.
	Port uint16
	Path string
}

// String returns the form that the mount table shows.
func (s Source) String() string {
	if strings.Contains(s.Host, ":") {
		return "[" + s.Host + "]:" + s.Path
	}
	return s.Host + ":" + s.Path
}

// otherSchemes start URLs that would otherwise be read as host://path, which the kernel's client accepts.
var otherSchemes = strings.Fields("nfs3 nfs4 rdma rdmafs tcp udp file ftp sftp ssh rsync http https smb cifs s3 gs")

// ParseSource reads a source.
func ParseSource(text string) (Source, error) {
	var source Source
	var ok bool
	switch scheme, _, isURL := strings.Cut(strings.ToLower(text), "://"); {
	case isURL && scheme == "nfs":
		source, ok = parseURL(text)
	case !isURL || !slices.Contains(otherSchemes, scheme):
		source, ok = parseHostPath(text)
	}
	if !ok || source.Host == "" || strings.ContainsFunc(source.Host, isOddInHost) || strings.ContainsRune(source.Path, 0) {
		return Source{}, fmt.Errorf("the source %q is malformed: write host:/path, [ipv6]:/path or nfs://host[:port]/path", text)
	}
	return source, nil
}

func isOddInHost(r rune) bool {
	return unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune("/@,[]", r)
}

func parseURL(text string) (Source, bool) {
	u, err := url.Parse(text)
	if err != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return Source{}, false
	}
	source := Source{Host: u.Hostname(), Path: "/" + strings.TrimLeft(u.Path, "/")}
	if u.Port() != "" {
		n, err := parseNumber(u.Port(), 1, 65535)
		if err != nil {
			return Source{}, false
		}
		source.Port = uint16(n)
	}
	return source, true
}

func parseHostPath(text string) (Source, bool) {
	host, path, found := strings.Cut(text, ":/")
	if literal, bracketed := strings.CutPrefix(host, "["); bracketed {
		host, bracketed = strings.CutSuffix(literal, "]")
		if _, err := netip.ParseAddr(host); err != nil || !bracketed {
			return Source{}, false
		}
	} else if strings.Contains(host, ":") {
		return Source{}, false
	}
	return Source{Host: host, Path: "/" + strings.TrimLeft(path, "/")}, found
}
