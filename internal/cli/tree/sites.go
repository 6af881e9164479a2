// Package tree is what cp, sync, mv, ls, cat, du and rm do, on local paths and on host:/path alike.
package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/semaphore"

	"rdmafs/internal/engine"
	"rdmafs/internal/export"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/attach"
	"rdmafs/internal/nfs/convoy"
	"rdmafs/internal/nfs/local"
	"rdmafs/internal/options"
	"rdmafs/internal/options/named"
	"rdmafs/internal/stats"
)

// listTimeout bounds asking for a list of exports, which a firewall may silently drop.
const listTimeout = 4 * time.Second

// Site is an export, or this machine's files.
type Site struct {
	engine.Root
	// Top is the export's path on its server.
	Top              []string
	Remote, ReadOnly bool
	// Report returns an export's state and counters.
	Report func() *stats.Report
	// here is this machine's site, for an export.
	here *Site
}

// Location is a path on a site. Name is how the user wrote it.
type Location struct {
	*Site
	Path, Name string
}

// Sites connects to each export once, when a path on it is first asked for.
type Sites struct {
	list  string
	log   *logrus.Logger
	local *Site

	// turn admits one caller that may dial. mu guards the rest, and is not held across a call.
	turn     *semaphore.Weighted
	mu       sync.Mutex
	servers  map[server]*exports
	attached []*export.Export
}

// server is a host with the options that it is reached by. Two named exports with different ones share no connection.
type server struct {
	host    string
	port    uint16
	options string
}

// exports is what is known of one server.
type exports struct {
	listed    [][]string
	connected []*Site
}

// NewSites takes the mount options for every export. They are applied after a named export's own.
func NewSites(list string, log *logrus.Logger) (*Sites, error) {
	if _, err := options.ParsePart(list); err != nil {
		return nil, err
	}
	here, err := local.New()
	if err != nil {
		return nil, err
	}
	return &Sites{
		list: list, log: log, turn: semaphore.NewWeighted(1), servers: map[server]*exports{},
		local: &Site{Root: engine.Root{Ops: here, Handle: here.Root().Handle, Absolute: true}},
	}, nil
}

// Close waits briefly for the changes whose callers have left, and disconnects.
func (s *Sites) Close() {
	for _, attached := range s.attached {
		farewell, cancel := context.WithTimeout(context.Background(), attach.FarewellTimeout)
		_ = attached.Ops.Settle(farewell)
		_ = attached.Close(farewell) // The server drops what is left with the lease.
		cancel()
		s.log.Debugf("%s took %d calls", attached.Source, attached.Report().RPC.Calls.Load())
	}
}

// Locate reads an operand: host:/path, a URL, NAME:path or a local path.
func (s *Sites) Locate(ctx context.Context, operand string) (at Location, err error) {
	source, malformed := options.ParseSource(operand)
	if malformed == nil {
		at, err = s.LocateRemote(ctx, source)
		at.Name = operand
		return at, named.Explain(source, err)
	}
	first, _, _ := strings.Cut(operand, "/")
	if !strings.Contains(first, ":") {
		return s.LocateLocal(operand)
	}
	name, relative, isNamed := named.Split(operand)
	_, absent := os.Lstat(first)
	switch {
	case absent == nil && isNamed && named.Exists(name):
		return Location{}, fmt.Errorf("%q is both a local file and a path on the export %q: write ./ before it for the file, or rename the file", first, name)
	case absent == nil:
		return s.LocateLocal(operand)
	case !isNamed:
		return Location{}, fmt.Errorf("write host:/path for a server's file, or %q for a local one", "./"+operand)
	}
	found, err := named.Find(name)
	if errors.Is(err, named.ErrUnknown) {
		err = fmt.Errorf("%w; write host:/path for a server's file, or %q for a local one", err, "./"+operand)
	}
	if err != nil {
		return Location{}, err
	}
	return s.LocateNamed(ctx, found, relative)
}

// LocateNamed finds a path below a named export's source. The empty path is the same as ".".
func (s *Sites) LocateNamed(ctx context.Context, export *named.Export, relative string) (Location, error) {
	source, err := options.ParseSource(export.Source)
	if err != nil {
		return Location{}, err
	}
	source.Path += "/" + cmp.Or(relative, ".")
	at, err := s.locate(ctx, source, options.Join(export.Options, s.list))
	at.Name = export.Name + ":" + relative
	return at, err
}

// LocateLocal takes a path on this machine.
func (s *Sites) LocateLocal(path string) (at Location, err error) {
	at = Location{s.local, path, path}
	if path != "" && path[0] != '/' {
		var dir string
		dir, err = os.Getwd()
		at.Path = dir + "/" + path
	}
	return at, err
}

func names(path string) []string {
	return slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
}

func within(path, top []string) bool {
	return len(top) <= len(path) && slices.Equal(top, path[:len(top)])
}

// LocateRemote finds the export that a path lies in, at any depth.
func (s *Sites) LocateRemote(ctx context.Context, source options.Source) (Location, error) {
	return s.locate(ctx, source, s.list)
}

func (s *Sites) locate(ctx context.Context, source options.Source, list string) (Location, error) {
	key, path := server{source.Host, source.Port, list}, names(source.Path)
	site := s.known(key, path)
	if site == nil {
		var err error
		if site, err = s.connect(ctx, key, path); err != nil {
			return Location{}, err
		}
	}
	rest := strings.Join(path[len(site.Top):], "/")
	if last := source.Path[strings.LastIndexByte(source.Path, '/'):]; rest == "" || last == "/." {
		rest += "/."
	} else if last == "/" {
		rest += last
	}
	return Location{site, rest, source.String()}, nil
}

// known returns nil unless the path's export is connected.
func (s *Sites) known(key server, path []string) *Site {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.servers[key]; e != nil {
		top, listed := e.covering(path)
		for _, site := range e.connected {
			if listed && slices.Equal(site.Top, top) || !listed && within(path, site.Top) {
				return site
			}
		}
	}
	return nil
}

// covering returns the innermost of the listed exports that holds a path.
func (e *exports) covering(path []string) (top []string, found bool) {
	for _, listed := range e.listed {
		if within(path, listed) && len(listed) >= len(top) {
			top, found = listed, true
		}
	}
	return top, found
}

func (s *Sites) connect(ctx context.Context, key server, path []string) (*Site, error) {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.turn.Release(1)
	if site := s.known(key, path); site != nil {
		return site, nil
	}
	source, list := options.Source{Host: key.host, Path: "/"}, key.options
	if key.port != 0 {
		list = fmt.Sprintf("port=%d,%s", key.port, list)
	}
	settings, err := options.Parse(list)
	if err != nil {
		return nil, refusal(err.Error())
	}
	e := s.exportsOf(ctx, key, source, settings.Server)
	// Without a list, the path is tried from the top: version 4 has a root above its exports, and version 3 refuses all but them.
	first, last := 0, len(path)
	if top, listed := e.covering(path); listed {
		first, last = len(top), len(top)
	}
	var refused error
	for depth := first; depth <= last; depth++ {
		source.Path = "/" + strings.Join(path[:depth], "/")
		attached, err := export.Dial(ctx, source.String(), list, s.log)
		if err == nil {
			return s.add(e, attached, path[:depth], settings), nil
		}
		refused = err
		if !errors.Is(err, syscall.ENOENT) && !errors.Is(err, os.ErrPermission) {
			break
		}
	}
	return nil, refused
}

// exportsOf asks a server's MOUNT service once. One that has only version 4 need not have it.
func (s *Sites) exportsOf(ctx context.Context, key server, source options.Source, settings options.Server) *exports {
	if e := s.servers[key]; e != nil {
		return e
	}
	e := &exports{}
	if target, err := attach.NewTarget(source.String(), settings, s.log); err == nil {
		asking, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		listed, _ := target.Exports(asking)
		for _, export := range listed {
			e.listed = append(e.listed, names(export.Path))
		}
		if ctx.Err() != nil {
			return e
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.servers[key] = e
	return e
}

func (s *Sites) add(e *exports, attached *export.Export, top []string, settings *options.Mount) *Site {
	ops := convoy.Wrap(attached.Ops)
	site := &Site{Root: engine.Root{Ops: ops, Handle: ops.Root().Handle}, Top: top, here: s.local, Remote: true, ReadOnly: settings.Kernel.ReadOnly()}
	site.Report = attached.Report
	s.mu.Lock()
	defer s.mu.Unlock()
	e.connected = append(e.connected, site)
	s.attached = append(s.attached, attached)
	return site
}

// find resolves a location that must exist, as the start of a walk.
func (l Location) find(ctx context.Context, last engine.LastLink) (*engine.Node, *engine.Place, error) {
	p, err := l.Find(ctx, l.Path, last || engine.LastLink(strings.HasSuffix(l.Path, "/")))
	if err != nil {
		return nil, nil, err
	}
	return &engine.Node{Item: engine.Item{Name: l.stem(), Entry: p.Entry}}, p, nil
}

// stem is the name that the paths below a location start with. After NAME: alone, a slash would make NAME a host.
func (l Location) stem() string {
	if _, relative, isNamed := named.Split(l.Name); isNamed && l.Remote && relative == "" {
		return l.Name + "."
	}
	return l.Name
}

// base is the name that a copy into a directory gets. It is not a valid one for "/", "." and "..".
func (l Location) base() string {
	if source, err := options.ParseSource(l.Name); err == nil && l.Remote {
		return path.Base(source.Path)
	}
	if _, relative, isNamed := named.Split(l.Name); isNamed && l.Remote {
		return path.Base(relative)
	}
	return path.Base(l.Name)
}

// syncDir makes a directory's names durable. A server has done that already.
func (s *Site) syncDir(dir nfs.Handle) error {
	if here, is := s.Ops.(*local.Ops); is {
		return here.SyncDir(dir)
	}
	return nil
}

// Complain is told of each failure that a command goes on after. It is called from many goroutines.
type Complain func(action, name string, err error)
