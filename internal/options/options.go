// Package options parses mount options and sources. One table describes every option.
package options

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// Mount is every setting of a mount, grouped by the layer that obeys it.
type Mount struct {
	Server Server
	Cache  Cache
	Kernel Kernel
	Daemon Daemon

	// Ignored lists the unknown options that sloppy let pass.
	Ignored []string

	noAttributeCache, eagerWrites, sloppy, retryGiven bool
}

// Protocol is a transport, or either.
type Protocol string

// The values of proto=.
const (
	AnyProtocol Protocol = ""
	RDMA        Protocol = "rdma"
	TCP         Protocol = "tcp"
)

// Version is a version of NFS.
type Version string

// The versions that this client speaks.
const (
	V3  Version = "3"
	V41 Version = "4.1"
	V42 Version = "4.2"
)

// Choice is a setting that can be left to the circumstances.
type Choice uint8

// The values of a Choice.
const (
	Automatic Choice = iota
	Yes
	No
)

// Server says how to reach the server and talk to it. A port of 0 is found out.
type Server struct {
	// Versions are tried in order.
	Versions []Version
	Protocol Protocol
	Provider string
	IPv6Only bool
	// Address stands in for the source's host, and MountHost does for the MOUNT service alone.
	Address, MountHost string

	Port, RDMAPort, MountPort, LockPort, QuotaPort uint16
	ReservedPort                                   Choice
	// MountOverUDP says that MountPort was meant for UDP, so that TCP's may differ.
	MountOverUDP bool

	// Connections are spread over the source's host and RemotePorts, and over LocalPorts, which are addresses and names of interfaces.
	Connections int
	RemotePorts RemotePorts
	LocalPorts  []string
	// ConnectionsGiven tells nconnect=1 from the default, which a pool of RemotePorts raises.
	ConnectionsGiven bool

	Credits, Inline     int
	ReadSize, WriteSize int
	NoReadDirPlus       bool
	// ReadAttributes has version 4's READ bring the file's attributes, as version 3's does.
	ReadAttributes bool
	// Security lists the flavors that may be used, best first. Empty leaves the choice to the server.
	Security []string
	// Keytab, TicketCache and Principal say where Kerberos tickets come from, and may be empty.
	Keytab, TicketCache, Principal string
	TLS                            TLS
	// NoACL leaves out version 3's protocol for ACLs.
	NoACL bool
	// NoPNFS sends all data through the server that is mounted.
	NoPNFS bool
	// Shared says that calls are made for more than one user.
	Shared bool

	Timeout     time.Duration
	Retransmits int
	// GiveUp is the error of a soft mount's unanswered call, or 0 for a hard mount.
	GiveUp syscall.Errno
}

// Lifetime bounds how long attributes are trusted. It grows from Min while they do not change.
type Lifetime struct{ Min, Max time.Duration }

// Forever is the lifetime of everything on an immutable mount.
const Forever = 10 * 365 * 24 * time.Hour

// Lookups says which results of lookups are cached.
type Lookups uint8

// The values of lookupcache=.
const (
	lookupsUnsaid Lookups = iota
	LookupAll
	LookupPositive
	LookupNone
)

// Prefetch says what is fetched before a program asks for it.
type Prefetch uint8

// The values of prefetch=.
const (
	PrefetchAuto Prefetch = iota
	PrefetchSequential
	PrefetchWhole
)

// Cache says what is cached and for how long.
type Cache struct {
	Size                          int64
	FileAttributes, DirAttributes Lifetime
	Lookups                       Lookups
	Prefetch                      Prefetch
	NoCloseToOpen, Sync           bool
	// Immutable says that nothing on the export changes while it is mounted.
	Immutable bool
	// Dir is that of the disk cache, or empty. Its DirSize may be 0. WantsDisk says that fsc was given.
	Dir       string
	DirSize   int64
	WantsDisk bool
	// Shared says that more than one user can reach the mount.
	Shared bool
}

// LocalLocks is the kinds of lock that exclude only programs on this mount.
type LocalLocks uint8

// The kinds, which combine.
const (
	LocalFlock LocalLocks = 1 << iota
	LocalPOSIX
	LocalAll = LocalFlock | LocalPOSIX
)

// Kernel is what the kernel is told about the mount.
type Kernel struct {
	// Flags are those of mount(2).
	Flags              uintptr
	AllowOther         bool
	DefaultPermissions bool
	// DirectIO keeps reads and writes out of the kernel's page cache.
	DirectIO bool
	// Immutable lets the kernel keep what it has learnt for good.
	Immutable  bool
	LocalLocks LocalLocks
	// UID and GID, if set, are shown as the owner of every file.
	UID, GID *uint32
}

// ReadOnly reports whether changes are refused.
func (k Kernel) ReadOnly() bool { return k.Flags&syscall.MS_RDONLY != 0 }

// Daemon concerns the process that serves the mount.
type Daemon struct {
	LogLevel logrus.Level
	LogFile  string
	LogJSON  bool
	// Retry is how long to keep trying a server that cannot be reached. Background does that after mount has returned.
	Retry      time.Duration
	Background bool
	// AutoUnmount has the mount removed if the daemon dies. Remount says that the list is for a live mount.
	AutoUnmount, Remount bool
}

// ErrClearCache refuses a disk cache for data that travels encrypted.
var ErrClearCache = errors.New("cache_dir would leave on the disk, in the clear, what krb5p or TLS has encrypted: drop the option")

// backgroundRetry is the default of retry= with bg: nearly a week, as in nfs(5).
const backgroundRetry = 10000 * time.Minute

// Parse reads a comma-separated list. As in mount(8), the last of two settings wins.
func Parse(list string) (*Mount, error) {
	m, err := ParsePart(list)
	if err != nil {
		return nil, err
	}
	return m, m.reconcile()
}

// ParsePart reads a list that another may complete. It checks each option, but not that they fit together.
func ParsePart(list string) (*Mount, error) {
	m := &Mount{}
	for _, option := range Table {
		if option.Default != "" && option.Value != "" {
			if err := option.set(m, option.Default); err != nil {
				return nil, err
			}
		}
	}
	m.Server.Versions, m.Server.ConnectionsGiven = []Version{V42, V41, V3}, false
	m.Kernel.Flags = syscall.MS_NOSUID | syscall.MS_NODEV
	m.sloppy = slices.Contains(Split(list), "sloppy")
	for _, item := range Split(list) {
		if err := m.apply(item); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// Join makes one list of several, in which the later ones win.
func Join(lists ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(lists), func(list string) bool { return list == "" }), ",")
}

// Split returns the items of a list. A comma between double quotes does not end one.
func Split(list string) []string {
	quoted := false
	var items []string
	for _, item := range strings.FieldsFunc(list, func(r rune) bool {
		quoted = quoted != (r == '"')
		return r == ',' && !quoted
	}) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Anchor rewrites a list so that its relative paths start from dir, whatever the working directory is.
func Anchor(list, dir string) string {
	items := Split(list)
	for i, item := range items {
		name, value, _ := strings.Cut(item, "=")
		value = strings.Trim(value, `"`)
		if option := find(name); option != nil && (option.Value == "PATH" || option.Value == "FILE") && value != "" && !filepath.IsAbs(value) {
			items[i] = name + `="` + filepath.Join(dir, strings.TrimPrefix(value, "~/")) + `"`
		}
	}
	return Join(items...)
}

func (m *Mount) apply(item string) error {
	name, value, hasValue := strings.Cut(item, "=")
	option := find(name)
	switch {
	case isHarmless(name, value):
		if name == "mountproto" {
			m.Server.MountOverUDP = strings.HasPrefix(value, "udp")
		}
		if name == "fsc" || name == "nofsc" {
			m.Cache.WantsDisk = name == "fsc"
		}
		return nil
	case option == nil:
		return m.applyUnknown(name, value)
	case item == "rdirplus=force", item == "rdirplus=none":
		m.Server.NoReadDirPlus = value == "none"
		return nil
	case option.Value == "" && hasValue:
		return fmt.Errorf("option %s takes no value: write just %s", name, name)
	case option.Value == "":
		return option.set(m, name)
	case value == "":
		return fmt.Errorf("option %s needs a value: write %s=%s", name, name, option.Value)
	}
	if err := option.set(m, strings.Trim(value, `"`)); err != nil {
		return fmt.Errorf("option %q: %w", item, err)
	}
	return nil
}

// reconcile settles what depends on several options.
func (m *Mount) reconcile() error {
	if m.Server.Provider != "" && m.Server.Protocol == TCP {
		return fmt.Errorf("provider=%s is for RDMA and contradicts proto=tcp: drop one of them", m.Server.Provider)
	}
	for _, lifetime := range []*Lifetime{&m.Cache.FileAttributes, &m.Cache.DirAttributes} {
		lifetime.Min = min(lifetime.Min, lifetime.Max)
	}
	if m.noAttributeCache {
		m.Cache.FileAttributes, m.Cache.DirAttributes, m.Cache.Sync = Lifetime{}, Lifetime{}, true
	}
	if err := cmp.Or(m.reconcileImmutable(), m.reconcileTLS()); err != nil {
		return err
	}
	// A name that is remembered as absent hides a file that another client has closed, which close-to-open forbids.
	if m.Cache.NoCloseToOpen {
		m.Cache.Lookups = cmp.Or(m.Cache.Lookups, LookupAll)
	}
	m.Cache.Lookups = cmp.Or(m.Cache.Lookups, LookupPositive)
	if m.Cache.Dir != "" && slices.Contains(m.Server.Security, "krb5p") {
		return ErrClearCache
	}
	if m.Cache.Dir == "" && m.Cache.DirSize != 0 {
		return errors.New("cache_dir_size bounds a cache on the local disk: add cache_dir=PATH, or use cache_size for memory")
	}
	if m.Cache.Prefetch == PrefetchWhole && m.Kernel.DirectIO {
		return errors.New("prefetch=whole fills the page cache, which direct_io bypasses: drop one of them")
	}
	m.Cache.Sync = m.Cache.Sync || m.eagerWrites
	if m.Daemon.Background && !m.retryGiven {
		m.Daemon.Retry = backgroundRetry
	}
	if m.Daemon.AutoUnmount {
		m.Kernel.Flags |= syscall.MS_NOSUID | syscall.MS_NODEV // As mount.fuse3(8) has it.
	}
	m.Cache.Shared, m.Server.Shared = m.Kernel.AllowOther, m.Kernel.AllowOther
	return m.Server.checkKerberos()
}

// reconcileImmutable overrules rw, since mount(8) adds that by itself.
func (m *Mount) reconcileImmutable() error {
	switch {
	case !m.Cache.Immutable:
		return nil
	case m.noAttributeCache || cmp.Or(m.Cache.Lookups, LookupAll) != LookupAll:
		return errors.New("immutable caches everything, which contradicts noac and lookupcache: drop one of them")
	}
	m.Cache.FileAttributes, m.Cache.DirAttributes, m.Cache.NoCloseToOpen = Lifetime{Forever, Forever}, Lifetime{Forever, Forever}, true
	m.Server.ReadAttributes, m.Kernel.Immutable, m.Kernel.LocalLocks = true, true, LocalAll
	m.Kernel.Flags |= syscall.MS_RDONLY
	return nil
}

// ForTheMounter names the options that are set, and that only the program that calls mount(2) can obey.
func (m *Mount) ForTheMounter() (names []string) {
	for name, set := range map[string]bool{
		"noexec": m.Kernel.Flags&unix.MS_NOEXEC != 0, "nosymfollow": m.Kernel.Flags&unix.MS_NOSYMFOLLOW != 0,
		"default_permissions": m.Kernel.DefaultPermissions, "auto_unmount": m.Daemon.AutoUnmount,
	} {
		if set {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
