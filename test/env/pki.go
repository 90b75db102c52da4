package env

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"k8s.io/client-go/util/keyutil"
)

const certificateLifetime = 365 * 24 * time.Hour

// Credential is what a caller presents. The zero value is anonymous.
type Credential struct {
	CertPEM, KeyPEM []byte
	Token           string
}

// CA is a certificate authority.
type CA struct {
	Credential
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewCA returns a self-signed authority.
func NewCA() (*CA, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	ca := &CA{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: "test-ca"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	if ca.Credential, err = ca.certify(ca.cert, key); err != nil {
		return nil, err
	}
	block, _ := pem.Decode(ca.CertPEM)
	ca.cert, err = x509.ParseCertificate(block.Bytes)
	return ca, err
}

// Issue returns a client certificate for a user and its groups.
func (ca *CA) Issue(user string, groups ...string) (Credential, error) {
	return ca.IssueUntil(time.Time{}, user, groups...)
}

// IssueUntil is Issue with a chosen expiry.
func (ca *CA) IssueUntil(notAfter time.Time, user string, groups ...string) (Credential, error) {
	template := clientTemplate(pkix.Name{CommonName: user, Organization: groups})
	template.NotAfter = notAfter
	return ca.issue(template)
}

// IssueServing returns a serving certificate for loopback.
func (ca *CA) IssueServing() (Credential, error) {
	return ca.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: "kube-apiserver"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
}

// Sign returns the client certificate that a request asks for, as PEM.
func (ca *CA) Sign(request *x509.CertificateRequest) ([]byte, error) {
	public, ok := request.PublicKey.(*ecdsa.PublicKey)
	if !ok {
		return nil, x509.ErrUnsupportedAlgorithm
	}
	return ca.sign(clientTemplate(request.Subject), public)
}

func clientTemplate(subject pkix.Name) *x509.Certificate {
	return &x509.Certificate{Subject: subject, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
}

func (ca *CA) issue(template *x509.Certificate) (Credential, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Credential{}, err
	}
	return ca.certify(template, key)
}

func (ca *CA) certify(template *x509.Certificate, key *ecdsa.PrivateKey) (Credential, error) {
	certPEM, err := ca.sign(template, &key.PublicKey)
	if err != nil {
		return Credential{}, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return Credential{CertPEM: certPEM, KeyPEM: keyPEM}, err
}

func (ca *CA) sign(template *x509.Certificate, public *ecdsa.PublicKey) ([]byte, error) {
	template.NotBefore = time.Now().Add(-time.Hour)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(certificateLifetime)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, public, ca.key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), err
}
