package options

import (
	"cmp"
	"errors"
)

// TLSPolicy is a value of xprtsec=.
type TLSPolicy string

// With MutualTLS the client shows a certificate too.
const (
	NoTLS     TLSPolicy = ""
	ServerTLS TLSPolicy = "tls"
	MutualTLS TLSPolicy = "mtls"
)

// TLS is the policy, and the paths of files in PEM.
type TLS struct {
	Policy        TLSPolicy
	CA, Cert, Key string
}

func (m *Mount) reconcileTLS() error {
	s := &m.Server
	switch t := s.TLS; {
	case t == TLS{}:
		return nil
	case t.Policy == NoTLS:
		return errors.New("tls_ca, tls_cert and tls_key encrypt nothing by themselves: add xprtsec=tls or xprtsec=mtls")
	case s.Protocol == RDMA || s.Provider != "":
		return errors.New("TLS works only over TCP: drop proto=rdma and provider, or encrypt with sec=krb5p")
	case t.Policy == MutualTLS && t.Cert == "":
		return errors.New("xprtsec=mtls needs a client certificate: add tls_cert and tls_key")
	case t.Policy == ServerTLS && t.Cert+t.Key != "":
		return errors.New("xprtsec=tls shows no client certificate: use xprtsec=mtls")
	case m.Cache.Dir != "":
		return ErrClearCache
	}
	s.Protocol, s.TLS.Key = TCP, cmp.Or(s.TLS.Key, s.TLS.Cert)
	return nil
}
