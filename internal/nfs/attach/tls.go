package attach

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	nfs4 "rdmafs/internal/nfs/v4/wire"
	"rdmafs/internal/options"
	"rdmafs/internal/rpc/tcp"
)

// errTLS is wrapped by the failures of TLS, which trying again does not mend.
var errTLS = errors.New("TLS has failed")

// tlsFor reads the files for each connection, so that a renewed certificate is taken up. It returns nil without xprtsec.
func (t *Target) tlsFor() (*tcp.TLS, error) {
	settings := t.Settings.TLS
	if settings.Policy == options.NoTLS {
		return nil, nil
	}
	config := &tls.Config{ServerName: t.Host}
	if settings.CA != "" {
		text, err := os.ReadFile(settings.CA)
		if err != nil {
			return nil, explain(errTLS, "tls_ca: %v", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, explain(errTLS, "tls_ca: %s holds no certificate: give a file in PEM", settings.CA)
		}
	}
	if settings.Cert != "" {
		own, err := tls.LoadX509KeyPair(settings.Cert, settings.Key)
		if err != nil {
			return nil, explain(errTLS, "tls_cert and tls_key: %v: give a certificate and its key, in PEM", err)
		}
		// Go would hold back one whose authority the server does not name, and so hide the refusal.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil }
	}
	// A server need not offer TLS for a version that it lacks.
	probe := nfsProbe
	if t.Settings.Versions[0] != options.V3 {
		probe.Version = nfs4.Version
	}
	return &tcp.TLS{Config: config, Probe: probe}, nil
}

// explainTLS returns nil unless err is a failure of TLS.
func (t *Target) explainTLS(err error) error {
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	_, wrongName := errors.AsType[x509.HostnameError](err)
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	var text string
	switch {
	case errors.Is(err, tcp.ErrNoTLS):
		text = fmt.Sprintf("%s does not support TLS: that takes Linux 6.4 or later there; drop xprtsec if clear text will do", t.Host)
	case errors.Is(err, tcp.ErrNoHandshake):
		text = fmt.Sprintf("%v: start tlshd on %s, and give it a certificate in /etc/tlshd.conf", err, t.Host)
	case errors.Is(err, tcp.ErrNotAdmitted) && t.Settings.TLS.Cert != "":
		text = fmt.Sprintf("%s refused the client certificate (%v): give tls_cert a valid one from an authority that the server trusts", t.Host, err)
	case errors.Is(err, tcp.ErrNotAdmitted):
		text = fmt.Sprintf("%v: if it wants a client certificate, use xprtsec=mtls with tls_cert and tls_key", err)
	case unknown:
		text = fmt.Sprintf("the certificate of %s is from an unknown authority: give that authority's certificate with tls_ca", t.Host)
	case wrongName:
		text = fmt.Sprintf("the server has the wrong name (%v): mount it by a name in its certificate, with addr= if need be", unverified.Err)
	case isInvalid && invalid.Reason == x509.Expired:
		text = fmt.Sprintf("the certificate of %s has expired or is not valid yet (%s): have it renewed, and check this machine's clock", t.Host, invalid.Detail)
	case isUnverified:
		text = fmt.Sprintf("the certificate of %s cannot be trusted: %v", t.Host, unverified.Err)
	default:
		return nil
	}
	return explain(errTLS, "%s", text)
}
