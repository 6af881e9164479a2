package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"rdmafs/internal/options"
	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/gss"
	"rdmafs/internal/rpc/rpcsec"
)

// usableFlavors are those that this client has.
var usableFlavors = []rpc.Flavor{rpc.AuthSys, rpc.Krb5p, rpc.Krb5i, rpc.Krb5, rpc.AuthNone}

// security is the flavors that one export has come to use.
type security struct {
	target *Target
	export *Export

	mu        sync.Mutex
	kerberos  map[rpc.Flavor]*rpcsec.Authenticator
	encrypted atomic.Bool
}

// allowedFlavors returns those that sec= lists, best first. Without
// it, they are AUTH_SYS, the Kerberos flavors in the server's order, and the rest.
func (t *Target) allowedFlavors(offered []rpc.Flavor) (allowed []rpc.Flavor) {
	for _, name := range t.Settings.Security {
		allowed = append(allowed, usableFlavors[slices.IndexFunc(usableFlavors, func(f rpc.Flavor) bool { return f.String() == name })])
	}
	if allowed != nil {
		return allowed
	}
	for _, flavor := range slices.Concat(usableFlavors[:1], offered, usableFlavors) {
		if flavor != rpc.AuthNone && slices.Contains(usableFlavors, flavor) && !slices.Contains(allowed, flavor) {
			allowed = append(allowed, flavor)
		}
	}
	return append(allowed, rpc.AuthNone)
}

// choose picks the first flavor that the user allows, the server offers, and there are credentials for.
func (s *security) choose(ctx context.Context, offered []rpc.Flavor) (rpc.Authenticator, error) {
	t := s.target
	var problem error
	for _, flavor := range t.allowedFlavors(offered) {
		switch {
		case len(offered) > 0 && !slices.Contains(offered, flavor): // Old servers list nothing.
		case flavor == rpc.AuthNone:
			return rpc.Anonymous, nil
		case flavor == rpc.AuthSys:
			return s.export.client.System(), nil
		case problem == nil:
			if problem = t.checkKerberos(ctx); problem == nil {
				return s.authenticator(flavor), nil
			}
		}
	}
	return nil, cmp.Or(problem, fmt.Errorf("%v accepts only sec=%s, and this mount may use sec=%s: change the option or the export",
		t.Source, flavorList(offered), flavorList(t.allowedFlavors(nil))))
}

func (t *Target) checkKerberos(ctx context.Context) error {
	if t.Settings.Shared {
		return fmt.Errorf("%v needs Kerberos: %w", t.Source, options.ErrSharedTicket)
	}
	return t.initiator.Check(ctx)
}

func (s *security) authenticator(flavor rpc.Flavor) rpc.Authenticator {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kerberos[flavor] == nil {
		s.encrypted.CompareAndSwap(false, flavor == rpc.Krb5p)
		s.kerberos[flavor] = rpcsec.New(rpcsec.Config{
			Flavor: flavor, Mechanism: rpcsec.Kerberos{Initiator: s.target.initiator}, Stats: s.export.counters, Log: s.target.Log,
		})
	}
	return s.kerberos[flavor]
}

// adopt makes the best of the offered flavors the mount's own.
func (s *security) adopt(ctx context.Context, offered []rpc.Flavor) (rpc.Authenticator, error) {
	auth, err := s.choose(ctx, offered)
	if err == nil {
		s.export.flavor = auth.Flavor()
		s.export.client.SetAuthenticator(auth)
	}
	return auth, err
}

// stalled says why calls wait for a credential, or is empty.
func (s *security) stalled() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, auth := range s.kerberos {
		if err := auth.Stalled(); err != nil {
			return err.Error()
		}
	}
	return ""
}

func (s *security) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, FarewellTimeout)
	defer cancel()
	s.mu.Lock()
	all := s.kerberos
	s.kerberos = map[rpc.Flavor]*rpcsec.Authenticator{}
	s.mu.Unlock()
	for _, auth := range all {
		auth.Close(ctx, s.export.client)
	}
}

// kerberosFailure returns the diagnosis that err holds, or nil. No other version would fare better.
func (t *Target) kerberosFailure(err error) error {
	failure, ok := errors.AsType[*gss.Error](err)
	switch {
	case !ok:
		return nil
	case failure.Problem == gss.UnreachableKDC:
		return explain(errors.Join(failure, ErrUnreachable), "cannot mount %v: %v", t.Source, failure)
	default:
		return fmt.Errorf("cannot mount %v: %w", t.Source, failure)
	}
}

// Principal returns who the export is mounted as, or "" if not by Kerberos.
func (e *Export) Principal() string {
	if !e.flavor.IsKerberos() {
		return ""
	}
	return e.security.target.initiator.Principal()
}

// Encrypted reports whether any part of the export has been reached with encryption.
func (e *Export) Encrypted() bool {
	return e.security.encrypted.Load() || e.security.target.Settings.TLS.Policy != options.NoTLS
}

// SendsGroups reports whether the server learns a user's groups from each call.
func (e *Export) SendsGroups() bool { return e.flavor == rpc.AuthSys }

func flavorList(flavors []rpc.Flavor) string {
	names := make([]string, len(flavors))
	for i, flavor := range flavors {
		names[i] = flavor.String()
	}
	return strings.Join(names, ":")
}
