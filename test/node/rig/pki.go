//go:build linux

package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// keyPair is a certificate with its key, parsed and as PEM.
type keyPair struct {
	cert            *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM []byte
}

func newCA(t testing.TB) *keyPair {
	t.Helper()
	return sign(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "kubernetes"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// issue makes a certificate for a client or, given addresses, for a server.
func (ca *keyPair) issue(t testing.TB, name, group string, addresses ...string) *keyPair {
	t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: []string{group}},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, address := range addresses {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		if ip := net.ParseIP(address); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, address)
		}
	}
	return sign(t, ca, template)
}

// sign completes a template with a new key. With no issuer it signs itself.
func sign(t testing.TB, issuer *keyPair, template *x509.Certificate) *keyPair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	if issuer == nil {
		issuer = &keyPair{cert: template, key: key}
	}
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	Must(t, err)
	pair := &keyPair{key: key, certPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}
	pair.cert, err = x509.ParseCertificate(der)
	Must(t, err)
	pair.keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	Must(t, err)
	return pair
}

// bundle is the certificate and the key in one file, as kubelet keeps them.
func (p *keyPair) bundle() []byte { return slices.Concat(p.certPEM, p.keyPEM) }
