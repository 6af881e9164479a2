package tree

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"rdmafs/internal/engine"
	"rdmafs/internal/options"
	"rdmafs/internal/options/named"
)

const (
	wildcards = "*?["
	// globbedAtOnce bounds the directories that are listed together.
	globbedAtOnce = 16
)

// pattern is an operand on a server, cut into what names the server and the names of its path.
type pattern struct {
	server string
	names  []string
	// isURL says that the names are percent-encoded.
	isURL bool
}

func parsePattern(operand string) (p pattern, onServer bool) {
	const scheme = "nfs://"
	var rest string
	if name, relative, isNamed := named.Split(operand); isNamed {
		p.server, rest, onServer = name+":", relative, named.Exists(name)
	} else {
		end := strings.Index(operand, ":/") + len(":/")
		if p.isURL = strings.HasPrefix(strings.ToLower(operand), scheme); p.isURL {
			end = len(scheme) + strings.IndexByte(operand[len(scheme):], '/') + 1
		}
		end = min(end, len(operand))
		_, err := options.ParseSource(operand[:end])
		p.server, rest, onServer = operand[:end], operand[end:], err == nil
	}
	p.names = strings.Split(rest, "/")
	return p, onServer && strings.ContainsAny(rest, wildcards)
}

// IsPattern reports whether an operand is a path on a server that has a wildcard. A local one is the shell's to expand.
func IsPattern(operand string) bool {
	_, is := parsePattern(operand)
	return is
}

// Glob returns the operands that a pattern matches, as sh(1) would: in order, and without hidden names unless it spells their dot.
// It goes on past a directory that it cannot read, and returns the first such error too.
func (s *Sites) Glob(ctx context.Context, operand string) (found []string, failure error) {
	p, _ := parsePattern(operand)
	found = []string{p.server}
	for i, name := range p.names {
		last := i == len(p.names)-1
		matches := make([][]string, len(found))
		var listing errgroup.Group
		listing.SetLimit(globbedAtOnce)
		for j, dir := range found {
			listing.Go(func() (err error) {
				if matches[j], err = s.matchIn(ctx, dir, name, p.isURL, last); leadsNowhere(err) {
					return nil
				}
				return err
			})
		}
		if err := listing.Wait(); failure == nil {
			failure = err
		}
		if found = slices.Concat(matches...); !last {
			for j := range found {
				found[j] += "/"
			}
		}
	}
	return found, failure
}

func leadsNowhere(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR)
}

// matchIn returns the paths in a directory that one name of a pattern stands for. A plain name is looked up only if it is the last.
func (s *Sites) matchIn(ctx context.Context, dir, name string, isURL, last bool) (found []string, err error) {
	if !strings.ContainsAny(name, wildcards+`\`) {
		if last {
			err = s.Check(ctx, dir+name)
		}
		if err != nil {
			return nil, err
		}
		return []string{dir + name}, nil
	}
	spell := func(name string) string { return name }
	if isURL {
		spell = url.PathEscape
		if name, err = url.PathUnescape(name); err != nil {
			return nil, err
		}
	}
	wanted, err := parseWildcards(name)
	if err != nil {
		return nil, err
	}
	items, err := s.List(ctx, dir)
	for _, item := range items {
		if wanted.matches(item.Name) {
			found = append(found, dir+spell(item.Name))
		}
	}
	return found, err
}

// Check returns why an operand stands for nothing, or nil. A link that leads nowhere is something.
func (s *Sites) Check(ctx context.Context, operand string) error {
	at, err := s.Locate(ctx, operand)
	if err == nil {
		_, _, err = at.find(ctx, engine.KeepLink)
	}
	return err
}

// List returns the entries of the directory that an operand names.
func (s *Sites) List(ctx context.Context, operand string) ([]engine.Item, error) {
	at, err := s.Locate(ctx, operand)
	if err != nil {
		return nil, err
	}
	dir, err := at.Find(ctx, at.Path+"/", engine.FollowLink)
	if err != nil {
		return nil, err
	}
	return engine.List(ctx, at.Ops, dir.Handle)
}
