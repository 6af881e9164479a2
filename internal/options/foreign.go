package options

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	noUDP       = "NFS over UDP can corrupt data on fast networks and is not supported: use proto=tcp or proto=rdma"
	noVersion40 = "version 4.0 has no sessions and is not supported: use vers=4.1, vers=4.2 or vers=3"
)

// Foreign is a set of options of nfs(5), mount(8), mount.fuse3(8) or a vendor's client that change nothing here.
type Foreign struct {
	// Names has spaces between the options. "name=" takes any value, "name=word" just that one, and "x-*" is a prefix.
	Names  string
	Reason string
}

// Harmless options are accepted, so that a line written for the kernel's client works.
var Harmless = []Foreign{
	{"defaults auto noauto user user= nouser users nousers owner noowner group nogroup nofail _netdev _rnetdev helper= uhelper= comment= x-* X-* silent loud", "They are for mount(8) and systemd."},
	{"intr nointr posix noposix mand nomand iversion noiversion", "The kernel's client ignores them too."},
	{"atime noatime diratime nodiratime relatime norelatime strictatime nostrictatime lazytime nolazytime dirsync", "The server keeps the times, and makes each change to a directory durable."},
	{"sharecache nosharecache fsc fsc= nofsc", "Each mount has its own cache, on disk only with cache_dir."},
	{"softreval nosoftreval alignwrite noalignwrite", "Expired attributes are never served, and only written bytes are sent."},
	{"mountproto=tcp mountproto=tcp6 mountproto=udp mountproto=udp6 mountvers=3 namlen=", "MOUNT version 3 is used, over TCP, and the server says how long a name may be."},
	{"clientaddr= migration nomigration trunkdiscovery notrunkdiscovery max_connect= fatal_neterrors=", "Callbacks share the mount's connection, and only the addresses that are given are used."},
	{"seclabel bsize= mountaddr=unspecified mountproto=auto mountvers=0 user_id= group_id= max_read=", "The kernel prints them to describe a mount, so a copied line has them."},
	{"spread_reads spread_writes localports_failover noidlexprt nosharetransport noextend forcerdirplus", "They ask VAST's and Dell's clients for what is done here anyway."},
	{"pconnect= mdconnect= remoteports_offset= sharetransport= nospread_reads nospread_writes idlexprt extend noforcerdirplus relmtime optlockflush", "They tune VAST's and Dell's clients. Here any connection carries any call."},
}

// Refused options fail the mount, even with sloppy.
var Refused = []Foreign{
	{"udp", noUDP},
	{"v2", "version 2 is not supported: use vers=3 or later"},
	{"v4.0", noVersion40},
	{"cert_serial= privkey_serial=", "the kernel's keyrings are not used: give files with tls_cert and tls_key"},
	{"mountproto= mountvers=", "only MOUNT version 3 over TCP is supported: drop the option"},
	{"context= fscontext= defcontext= rootcontext=", "SELinux labels cannot be set: drop the option, and the mount is labelled as FUSE is"},
	{"allow_root", "the kernel cannot admit root alone: use allow_other, under which the server checks each user"},
	{"umask= kernel_cache auto_cache entry_timeout= attr_timeout= negative_timeout=", "it would override the server's permissions or the cache's consistency: see actimeo, lookupcache and nocto"},
}

func (f Foreign) matches(name, value string) bool {
	return slices.ContainsFunc(strings.Fields(f.Names), func(pattern string) bool {
		prefix, isPrefix := strings.CutSuffix(pattern, "*")
		return isPrefix && strings.HasPrefix(name, prefix) ||
			pattern == name && value == "" || pattern == name+"=" || pattern == name+"="+value
	})
}

func isHarmless(name, value string) bool {
	return slices.ContainsFunc(Harmless, func(f Foreign) bool { return f.matches(name, value) })
}

func (m *Mount) applyUnknown(name, value string) error {
	if at := slices.IndexFunc(Refused, func(f Foreign) bool { return f.matches(name, value) }); at >= 0 {
		return fmt.Errorf("option %s: %s", name, Refused[at].Reason)
	}
	if m.sloppy {
		m.Ignored = append(m.Ignored, name)
		return nil
	}
	if nearest := nearestName(name); nearest != "" {
		return fmt.Errorf("unknown option %q: did you mean %s? `rdmafs mount --help` lists the options", name, nearest)
	}
	return fmt.Errorf("unknown option %q: `rdmafs mount --help` lists the options", name)
}

// nearestName returns the option that a mistyped name most likely stands for, or "".
func nearestName(typed string) string {
	var names []string
	for _, option := range Table {
		names = append(names, option.Names...)
	}
	for _, harmless := range Harmless {
		for pattern := range strings.FieldsSeq(harmless.Names) {
			name, _, _ := strings.Cut(pattern, "=")
			names = append(names, name)
		}
	}
	return Nearest(typed, names)
}

// Nearest returns the word that a mistyped one most likely stands for, or "" if none is close.
func Nearest(typed string, words []string) (nearest string) {
	least := min(len(typed)/2, 3) + 1
	for _, word := range words {
		if distance := levenshtein.ComputeDistance(strings.ToLower(typed), strings.ToLower(word)); distance < least {
			nearest, least = word, distance
		}
	}
	return nearest
}
