// Package idmap translates between numeric ids and the owner strings of
// NFS version 4, which are decimal numbers or name@domain (RFC 8881 §5.9).
package idmap

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"rdmafs/internal/sys/accounts"
)

// Nobody is the id of an owner who is unknown here.
const Nobody = 65534

const (
	configFile = "/etc/idmapd.conf"
	// defaultDomain is what libnfsidmap uses on a host whose name has none.
	defaultDomain = "localdomain"

	maxCached = 4096
	lifetime  = 10 * time.Minute
)

// Map translates the owners of one mount.
type Map struct{ Users, Groups Table }

// Table translates users or groups.
type Table struct {
	domain string
	// find returns the id of a local name, and describe the reverse.
	find     func(string) (uint32, bool)
	describe func(uint32) (string, bool)
	// named says that the server has refused a number.
	named atomic.Bool

	known atomic.Pointer[known]
}

// known is the names that have been resolved. It takes no lock, since every reply with attributes may read it.
type known struct {
	ids     sync.Map
	count   atomic.Int32
	expires time.Time
}

// New returns a map onto this host's accounts.
func New() *Map {
	config, _ := os.ReadFile(configFile) // Most hosts have none.
	host, _ := os.Hostname()
	domain := domainOf(string(config), host)
	return &Map{
		Users:  Table{domain: domain, find: accounts.UserID, describe: accounts.UserName},
		Groups: Table{domain: domain, find: accounts.GroupID, describe: accounts.GroupName},
	}
}

// domainOf takes the domain from the text of idmapd.conf(5), or else from the host's name.
func domainOf(config, host string) string {
	general := false
	for line := range strings.Lines(config) {
		line, _, _ = strings.Cut(line, "#")
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.Trim(value, " \t\r\n\"")
		if strings.HasPrefix(key, "[") {
			general = strings.EqualFold(key, "[General]")
		} else if general && strings.EqualFold(key, "Domain") && value != "" {
			return value
		}
	}
	if _, domain, _ := strings.Cut(host, "."); domain != "" {
		return domain
	}
	return defaultDomain
}

// SendNames makes Name return names from now on. Numbers come first because they need no shared domain.
func (m *Map) SendNames(on bool) {
	m.Users.named.Store(on)
	m.Groups.named.Store(on)
}

// SendsNames reports what SendNames last set.
func (m *Map) SendsNames() bool { return m.Users.named.Load() }

// Name returns the owner string for an id.
func (t *Table) Name(id uint32) string {
	if t.named.Load() {
		if name, found := t.describe(id); found {
			return name + "@" + t.domain
		}
	}
	return strconv.FormatUint(uint64(id), 10)
}

// ID returns the id for an owner string, or Nobody.
func (t *Table) ID(owner []byte) uint32 {
	if id, ok := decimal(owner); ok {
		return id
	}
	k := t.known.Load()
	if now := time.Now(); k == nil || k.count.Load() >= maxCached || !now.Before(k.expires) {
		k = &known{expires: now.Add(lifetime)}
		t.known.Store(k)
	}
	if id, found := k.ids.Load(string(owner)); found {
		return id.(uint32)
	}
	id := t.resolve(string(owner))
	k.ids.Store(string(owner), id)
	k.count.Add(1)
	return id
}

func (t *Table) resolve(owner string) uint32 {
	at := strings.LastIndexByte(owner, '@')
	if at <= 0 || !strings.EqualFold(owner[at+1:], t.domain) {
		return Nobody
	}
	if id, found := t.find(owner[:at]); found {
		return id
	}
	return Nobody
}

// decimal parses without allocating, which a listing does twice for each entry.
func decimal(text []byte) (uint32, bool) {
	var n uint64
	for _, digit := range text {
		if n = 10*n + uint64(digit-'0'); digit < '0' || digit > '9' || n>>32 != 0 {
			return 0, false
		}
	}
	return uint32(n), len(text) > 0
}
