package options

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// Option is one row of the table.
type Option struct {
	// Names are synonyms if the option takes a value, and the alternatives of a flag if not.
	Names []string
	// Value is a placeholder, or the possible words with bars between them.
	Value string
	// Default is a value, or one of a flag's names. It is empty where Help has to explain it.
	Default string
	Group   string
	Help    string

	set setter
}

// Table lists every option, in the order of the manual.
var Table = slices.Concat(
	group("Connection", connectionOptions),
	group("Outages", outageOptions),
	group("Caching", cacheOptions),
	group("Locks", lockOptions),
	group("Access", accessOptions),
	group("Daemon", daemonOptions),
)

func group(name string, rows []Option) []Option {
	for i := range rows {
		rows[i].Group = name
	}
	return rows
}

func find(name string) *Option {
	for i := range Table {
		if slices.Contains(Table[i].Names, name) {
			return &Table[i]
		}
	}
	return nil
}

func valued(names, value, byDefault, help string, set setter) Option {
	return Option{Names: strings.Fields(names), Value: value, Default: byDefault, Help: help, set: set}
}

func flag(names, byDefault, help string, set setter) Option {
	return valued(names, "", byDefault, help, set)
}

var connectionOptions = []Option{
	valued("vers nfsvers", "3|4|4.1|4.2", "", "The version of NFS; 4 is the best of 4.2 and 4.1. Without it, 4.2, 4.1 and 3 are tried in turn.", setVersion),
	valued("minorversion", "1|2", "", "The same as vers=4.1 or vers=4.2.", func(m *Mount, minor string) error { return setVersion(m, "4."+minor) }),
	flag("v3 v4 v4.1 v4.2", "", "Short for vers=.", func(m *Mount, name string) error { return setVersion(m, name[1:]) }),
	valued("proto", "rdma|tcp|rdma6|tcp6", "", "Use this transport or fail; with 6, over IPv6 only. Without it, each RDMA provider is tried and then TCP.", setProtocol),
	flag("rdma tcp", "", "Short for proto=.", setProtocol),
	valued("provider", "verbs|iwarp", "", "Use only this RDMA provider.",
		oneOf(func(m *Mount) *string { return &m.Server.Provider }, map[string]string{"verbs": "verbs", "iwarp": "iwarp"})),
	valued("port", "PORT", "", "The server's port: for RDMA with proto=rdma, otherwise for TCP. Without it, RDMA uses rdmaport, and TCP uses 2049 or what rpcbind names.",
		port(func(m *Mount) *uint16 { return &m.Server.Port })),
	valued("rdmaport", "PORT", "20049", "The server's RDMA port when port does not give it.",
		number(1, 65535, func(m *Mount) *uint16 { return &m.Server.RDMAPort })),
	valued("mountport", "PORT", "", "The TCP port of version 3's MOUNT service. Without it, rpcbind's answer and the NFS port are tried.",
		port(func(m *Mount) *uint16 { return &m.Server.MountPort })),
	valued("rquotaport", "PORT", "", "The TCP or UDP port of the RQUOTA service, for rdmafs quota. Without it, rpcbind is asked.", port(func(m *Mount) *uint16 { return &m.Server.QuotaPort })),
	valued("addr", "ADDRESS", "", "Use this address for the source's host.", text(func(m *Mount) *string { return &m.Server.Address })),
	valued("mounthost mountaddr", "HOST", "", "Where the MOUNT service runs, if not on the server.", text(func(m *Mount) *string { return &m.Server.MountHost })),
	flag("resvport noresvport", "", "Insist on a privileged TCP source port, or never use one. Without either, one is used when it may be bound.",
		oneOf(func(m *Mount) *Choice { return &m.Server.ReservedPort }, map[string]Choice{"resvport": Yes, "noresvport": No})),
	valued("nconnect", "N", "1", "Connections to the server and to each pNFS data server: up to 64, if locked memory allows.",
		setConnections),
	valued("remoteports", "HOST~FIRST-LAST|dns", "", "Up to 256 more names, addresses or ranges of the same server; dns is every address of the source's host.", setRemotePorts),
	valued("localports", "ADDRESS~FIRST-LAST", "", "Up to 64 local addresses or interfaces to connect from, with at least one connection each.", setLocalPorts),
	valued("credits", "N", "64", "How many calls to have in flight on an RDMA connection, if the server grants that many.",
		number(1, 1024, func(m *Mount) *int { return &m.Server.Credits })),
	valued("inline", "BYTES", "4096", "The largest RDMA message to offer to send or receive without chunks: a multiple of 1024, up to 65536.", setInline),
	valued("rsize", "BYTES", "", "The most data in one READ. Without it, the server's limit, up to 1M.",
		transferSize(func(m *Mount) *int { return &m.Server.ReadSize })),
	valued("wsize", "BYTES", "", "The most data in one WRITE. Without it, the server's limit, up to 1M.",
		transferSize(func(m *Mount) *int { return &m.Server.WriteSize })),
	flag("rdirplus nordirplus", "rdirplus", "Whether listings also fetch each entry's attributes.",
		when("nordirplus", func(m *Mount) *bool { return &m.Server.NoReadDirPlus })),
}

var outageOptions = []Option{
	flag("hard soft softerr", "hard", "When the server is away, hard waits, soft gives EIO and softerr ETIMEDOUT. A failed write loses its data.",
		oneOf(func(m *Mount) *syscall.Errno { return &m.Server.GiveUp },
			map[string]syscall.Errno{"hard": 0, "soft": syscall.EIO, "softerr": syscall.ETIMEDOUT})),
	valued("timeo", "TENTHS", "600", "Tenths of a second to wait for a reply before reconnecting and resending. Each further wait is that much longer, up to 600 seconds.",
		duration(time.Second/10, 1, func(m *Mount) *time.Duration { return &m.Server.Timeout })),
	valued("retrans", "N", "2", "How often a soft mount resends a call before it gives up.",
		number(0, 1000, func(m *Mount) *int { return &m.Server.Retransmits })),
	valued("retry", "MINUTES", "", "How long to keep trying a server that cannot be reached at mount time. Without it, 0, or 10000 with bg.",
		func(m *Mount, value string) error {
			m.retryGiven = true
			return duration(time.Minute, 0, func(m *Mount) *time.Duration { return &m.Daemon.Retry })(m, value)
		}),
	flag("fg bg", "fg", "With bg, mount succeeds at once if the server cannot be reached, and keeps trying in the background.",
		when("bg", func(m *Mount) *bool { return &m.Daemon.Background })),
}

func fileMin(m *Mount) *time.Duration { return &m.Cache.FileAttributes.Min }
func fileMax(m *Mount) *time.Duration { return &m.Cache.FileAttributes.Max }
func dirMin(m *Mount) *time.Duration  { return &m.Cache.DirAttributes.Min }
func dirMax(m *Mount) *time.Duration  { return &m.Cache.DirAttributes.Max }

var cacheOptions = []Option{
	valued("cache_size", "BYTES", "256M", "The bound on prefetched plus unwritten data, at least 4M. It is lowered to a quarter of the memory that the daemon may use.", setCacheSize),
	valued("cache_dir", "PATH", "", "Keep what is read in this directory on a local disk, for later epochs and mounts. It is made if need be, and must hold nothing else.",
		localPath(func(m *Mount) *string { return &m.Cache.Dir })),
	valued("cache_dir_size", "BYTES", "", "The bound on cache_dir, at least 4M. Without it, the size that the cache has, or for a new one half of the free space.",
		func(m *Mount, value string) (err error) {
			m.Cache.DirSize, err = parseSize(value, 4<<20, 1<<50)
			return err
		}),
	valued("prefetch", "auto|sequential|whole", "auto", "What to fetch ahead: what the program's reads suggest, only what follows in order, or each whole file.",
		oneOf(func(m *Mount) *Prefetch { return &m.Cache.Prefetch },
			map[string]Prefetch{"auto": PrefetchAuto, "sequential": PrefetchSequential, "whole": PrefetchWhole})),
	valued("acregmin", "SECONDS", "3", "The least time that a file's attributes are trusted.", duration(time.Second, 0, fileMin)),
	valued("acregmax", "SECONDS", "60", "The most time that a file's attributes are trusted.", duration(time.Second, 0, fileMax)),
	valued("acdirmin", "SECONDS", "30", "The least time that a directory's attributes and names are trusted.", duration(time.Second, 0, dirMin)),
	valued("acdirmax", "SECONDS", "60", "The most time that a directory's attributes and names are trusted.", duration(time.Second, 0, dirMax)),
	valued("actimeo", "SECONDS", "", "Sets acregmin, acregmax, acdirmin and acdirmax.", duration(time.Second, 0, fileMin, fileMax, dirMin, dirMax)),
	flag("ac noac", "ac", "noac caches no attributes and implies sync.", when("noac", func(m *Mount) *bool { return &m.noAttributeCache })),
	flag("cto nocto", "cto", "Whether each open asks the server if the file has changed.",
		when("nocto", func(m *Mount) *bool { return &m.Cache.NoCloseToOpen })),
	flag("immutable", "", "For an export that does not change: what is cached never expires. It implies ro, nocto and nolock.",
		when("immutable", func(m *Mount) *bool { return &m.Cache.Immutable })),
	valued("lookupcache", "all|positive|none", "", "Which names to cache; positive leaves out absent ones. Without it, positive, or all with nocto or immutable.",
		oneOf(func(m *Mount) *Lookups { return &m.Cache.Lookups },
			map[string]Lookups{"all": LookupAll, "positive": LookupPositive, "pos": LookupPositive, "none": LookupNone})),
	flag("async sync", "async", "With sync, each write returns only when its data is safe on the server.",
		when("sync", func(m *Mount) *bool { return &m.Cache.Sync })),
	flag("direct_io", "", "Bypass the kernel's page cache: faster for large files that are read once, slower for small reads and rereads.",
		when("direct_io", func(m *Mount) *bool { return &m.Kernel.DirectIO })),
	valued("write", "lazy|eager|wait", "lazy", "eager and wait are the same as sync.",
		oneOf(func(m *Mount) *bool { return &m.eagerWrites }, map[string]bool{"lazy": false, "eager": true, "wait": true})),
}

func localLocks(m *Mount) *LocalLocks { return &m.Kernel.LocalLocks }

var lockOptions = []Option{
	flag("lock nolock", "lock", "With nolock, locks exclude only programs on this mount.", oneOf(localLocks, map[string]LocalLocks{"lock": 0, "nolock": LocalAll})),
	valued("local_lock", "none|flock|posix|all", "none", "Which kinds of lock exclude only programs on this mount.",
		oneOf(localLocks, map[string]LocalLocks{"none": 0, "flock": LocalFlock, "posix": LocalPOSIX, "all": LocalAll})),
	valued("nlmport", "PORT", "", "The TCP port of version 3's lock manager. Without it, rpcbind is asked.", port(func(m *Mount) *uint16 { return &m.Server.LockPort })),
}

var accessOptions = []Option{
	valued("sec", "sys|krb5|krb5i|krb5p|none", "", "The flavors to allow, best first, as in krb5p:krb5i. Without it, sys, or else the server's choice.", setSecurity),
	valued("keytab", "PATH", "", "Get Kerberos tickets with this keytab, for as long as the mount lasts, in place of the user's own.", setKeytab),
	valued("ccache", "NAME", "", "The Kerberos ticket cache, such as FILE:/tmp/krb5cc_1000. Without it, KRB5CCNAME or the system's default.",
		text(func(m *Mount) *string { return &m.Server.TicketCache })),
	valued("principal", "NAME", "", "The Kerberos principal to act as. Without it, the ticket cache's, or the keytab's first.",
		text(func(m *Mount) *string { return &m.Server.Principal })),
	valued("xprtsec", "none|tls|mtls", "", "Encrypt the connection with TLS, or fail; with mtls, show a client certificate too. It implies proto=tcp.",
		oneOf(func(m *Mount) *TLSPolicy { return &m.Server.TLS.Policy }, map[string]TLSPolicy{"none": NoTLS, "tls": ServerTLS, "mtls": MutualTLS})),
	valued("tls_ca", "FILE", "", "The authorities that may vouch for the server, in PEM. Without it, the system's.", localPath(func(m *Mount) *string { return &m.Server.TLS.CA })),
	valued("tls_cert", "FILE", "", "The client certificate, in PEM.", localPath(func(m *Mount) *string { return &m.Server.TLS.Cert })),
	valued("tls_key", "FILE", "", "Its key, in PEM. Without it, tls_cert holds that too.", localPath(func(m *Mount) *string { return &m.Server.TLS.Key })),
	flag("acl noacl", "acl", "Whether POSIX ACLs can be read and changed on version 3. The server enforces them either way.",
		when("noacl", func(m *Mount) *bool { return &m.Server.NoACL })),
	flag("pnfs nopnfs", "pnfs", "Whether data goes straight to the data servers, where a version 4 server offers layouts.",
		when("nopnfs", func(m *Mount) *bool { return &m.Server.NoPNFS })),
	flag("rw ro", "rw", "Whether the mount can be written to.", mountFlag("ro", syscall.MS_RDONLY)),
	flag("nosuid suid allow_suid", "nosuid", "Whether set-id bits take effect, which needs root. For mount(8) and fstab, write allow_suid.", mountFlag("nosuid", syscall.MS_NOSUID)),
	flag("nodev dev allow_dev", "nodev", "Whether device nodes can be opened, which needs root. For mount(8) and fstab, write allow_dev.", mountFlag("nodev", syscall.MS_NODEV)),
	flag("exec noexec", "exec", "Whether programs can be run from the mount.", mountFlag("noexec", syscall.MS_NOEXEC)),
	flag("symfollow nosymfollow", "symfollow", "Whether symbolic links are followed in paths.", mountFlag("nosymfollow", unix.MS_NOSYMFOLLOW)),
	flag("allow_other", "", "Let other users in, each with their own identity. Without root it needs user_allow_other in /etc/fuse.conf.",
		when("allow_other", func(m *Mount) *bool { return &m.Kernel.AllowOther })),
	flag("default_permissions", "", "Have the kernel check the mode bits before the server makes its own check.",
		when("default_permissions", func(m *Mount) *bool { return &m.Kernel.DefaultPermissions })),
	valued("uid", "N", "", "Show this user as the owner of every file. Calls still carry the caller's identity.", id(func(m *Mount) **uint32 { return &m.Kernel.UID })),
	valued("gid", "N", "", "Show this group as the group of every file.", id(func(m *Mount) **uint32 { return &m.Kernel.GID })),
}

var daemonOptions = []Option{
	valued("loglevel", "error|warn|info|debug|trace", "info", "How much to log. trace prints the header and chunk lists of every RDMA message.",
		oneOf(func(m *Mount) *logrus.Level { return &m.Daemon.LogLevel }, map[string]logrus.Level{
			"error": logrus.ErrorLevel, "warn": logrus.WarnLevel, "info": logrus.InfoLevel, "debug": logrus.DebugLevel, "trace": logrus.TraceLevel})),
	valued("logfile", "PATH", "", "Append the log to this file. Without it, a daemon logs to the journal or syslog.",
		text(func(m *Mount) *string { return &m.Daemon.LogFile })),
	valued("logformat", "text|json", "text", "The form of each log line.",
		oneOf(func(m *Mount) *bool { return &m.Daemon.LogJSON }, map[string]bool{"text": false, "json": true})),
	flag("auto_unmount", "", "Remove the mount if its daemon dies, provided that the directory can be left read-only. It implies nosuid and nodev.",
		when("auto_unmount", func(m *Mount) *bool { return &m.Daemon.AutoUnmount })),
	flag("remount", "", "Change "+changeable+" on a live mount. Any other option must keep its value.",
		when("remount", func(m *Mount) *bool { return &m.Daemon.Remount })),
	flag("sloppy", "", "Ignore unknown options, with a warning, as mount -s does.", when("sloppy", func(m *Mount) *bool { return &m.sloppy })),
}

func setVersion(m *Mount, value string) error {
	if value == "4.0" {
		return errors.New(noVersion40)
	}
	if value == "4" && len(m.Server.Versions) == 1 && m.Server.Versions[0] != V3 {
		return nil // minorversion= came first.
	}
	return oneOf(func(m *Mount) *[]Version { return &m.Server.Versions },
		map[string][]Version{"3": {V3}, "4": {V42, V41}, "4.1": {V41}, "4.2": {V42}})(m, value)
}

func setProtocol(m *Mount, value string) error {
	if strings.HasPrefix(value, "udp") {
		return errors.New(noUDP)
	}
	m.Server.IPv6Only = strings.HasSuffix(value, "6")
	return oneOf(func(m *Mount) *Protocol { return &m.Server.Protocol },
		map[string]Protocol{"rdma": RDMA, "rdma6": RDMA, "tcp": TCP, "tcp6": TCP})(m, value)
}
