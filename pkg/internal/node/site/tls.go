package site

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/cert"
)

const (
	// protocol names the version of the messages in ALPN. A new field needs no new version.
	protocol         = "holdfast-site/1"
	handshakeTimeout = 3 * time.Second
)

var (
	errNoCertificate = errors.New("this node has no client certificate yet")
	errNoAuthority   = errors.New("this node has no CA to verify its peers with: see --site-ca-file")
	errOtherSigner   = errors.New("its certificate is not from a CA that this node trusts: see --site-ca-file")
	errNotNode       = errors.New("its certificate is not a node's client certificate")
	errUntrusted     = errors.New("it does not accept this node's certificate: see its --site-ca-file")
	errOtherVersion  = errors.New("it does not speak " + protocol + ": it may be another release, or another program")
)

// tlsConfig returns the configuration of one handshake, for either side.
func (s *Site) tlsConfig() (*tls.Config, error) {
	own := s.options.Certificate()
	if own == nil || len(own.Certificate) == 0 {
		return nil, errNoCertificate
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{protocol}, SessionTicketsDisabled: true,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own, nil },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil },
		// The usual checks want a host name, a serving certificate and a true clock. VerifyConnection replaces them.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if state.NegotiatedProtocol != protocol {
				return errOtherVersion
			}
			return verify(state.PeerCertificates, s.options.Authority())
		},
	}, nil
}

// handshake returns the name of the node at the other end. VerifyConnection is too early to take it from: the other end
// has not yet shown then that it holds the certificate's key.
func handshake(conn *tls.Conn) (name string, err error) {
	if err := conn.Handshake(); err != nil {
		return "", err
	}
	return nodeName(conn.ConnectionState().PeerCertificates[0]), nil
}

// nodeName returns "" unless the API server would take the certificate's subject for a node.
func nodeName(leaf *x509.Certificate) string {
	name, found := strings.CutPrefix(leaf.Subject.CommonName, "system:node:")
	if !found || !slices.Contains(leaf.Subject.Organization, "system:nodes") ||
		validation.IsDNS1123Subdomain(name) != nil {
		return ""
	}
	return name
}

// verify checks that a chain is that of a node's client certificate, in all but its dates.
func verify(chain []*x509.Certificate, authority []byte) error {
	roots, err := cert.ParseCertsPEM(authority)
	if err != nil {
		return errNoAuthority
	}
	if len(chain) == 0 || nodeName(chain[0]) == "" {
		return errNotNode
	}
	_, err = undated(chain[0]).Verify(x509.VerifyOptions{
		Roots: undatedPool(roots), Intermediates: undatedPool(chain[1:]), CurrentTime: time.Unix(0, 0),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.IncompatibleUsage {
		return errNotNode
	} else if err != nil {
		return errOtherSigner
	}
	return nil
}

// undated returns a copy that is valid at the start of 1970. Its signature covers the raw bytes, and so still holds.
// A node may boot with no clock, and cannot renew its certificate during an outage.
func undated(certificate *x509.Certificate) *x509.Certificate {
	copied := *certificate
	copied.NotBefore, copied.NotAfter = time.Unix(0, 0), time.Unix(0, 0)
	return &copied
}

func undatedPool(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(undated(certificate))
	}
	return pool
}

// explainAlert words an alert from the other end. Over TCP, crypto/tls gives only its text.
func explainAlert(alert error) error {
	const badCertificate, noApplicationProtocol tls.AlertError = 42, 120
	switch alert.Error() {
	case badCertificate.Error():
		return errUntrusted
	case noApplicationProtocol.Error():
		return errOtherVersion
	default:
		return fmt.Errorf("it ended the handshake: %w", alert)
	}
}
