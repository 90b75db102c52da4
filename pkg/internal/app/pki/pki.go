// Package pki owns the local CA that clients on the node trust, and the serving certificates that it signs. It may
// never replace a CA that exists, nor vouch for an address beyond the node.
package pki

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/atomicfile"
)

// Dir returns the folder that holds all keys.
func Dir(stateDir string) string { return filepath.Join(stateDir, "pki") }

// CertificatePath returns the file that local clients trust.
func CertificatePath(stateDir string) string { return filepath.Join(Dir(stateDir), "ca.crt") }

// Authority is the local CA.
type Authority struct {
	// PEM is the CA's certificate.
	PEM  []byte
	pair tls.Certificate
	// files are what the next start will read.
	files []file
}

type file struct {
	path    string
	content []byte
	mode    fs.FileMode
}

// RestoreFiles writes again any of the CA's files that has been removed, and returns their paths. Without them the next
// start would make another CA, which no client trusts.
func (a *Authority) RestoreFiles() (restored []string, err error) {
	for _, f := range a.files {
		written, err := atomicfile.WriteIfMissing(f.path, f.content, f.mode)
		if err != nil {
			return restored, fmt.Errorf("%s is gone, and cannot be written again: %w", f.path, err)
		}
		if written {
			restored = append(restored, f.path)
		}
	}
	return restored, nil
}

// Pods may be made to trust this CA, so it can vouch for nothing beyond the node.
var permittedRanges = []string{"127.0.0.0/8", "::1/128", "169.254.0.0/16", "fe80::/10"}

// CanServe reports whether the CA may vouch for the address.
func CanServe(ip net.IP) bool { return ip.IsLoopback() || ip.IsLinkLocalUnicast() }

// Open loads the CA, and creates it on first use. ca.key holds both the key and the certificate, so that one rename
// creates the pair. ca.crt is a copy of the certificate.
func Open(stateDir string) (*Authority, error) {
	a, err := load(filepath.Join(Dir(stateDir), "ca.key"), permittedRanges)
	if err != nil {
		return nil, err
	}
	if published, _ := os.ReadFile(CertificatePath(stateDir)); !bytes.Equal(published, a.PEM) {
		if err := atomicfile.Write(CertificatePath(stateDir), a.PEM, 0o644); err != nil {
			return nil, fmt.Errorf("local CA: %w", err)
		}
	}
	a.files = append(a.files, file{CertificatePath(stateDir), a.PEM, 0o644})
	return a, nil
}

// OpenIPv6 loads or creates a second CA, which may also vouch for the one IPv6 address of pod access. The first CA
// cannot, and replacing it would lock out every client that trusts it.
func OpenIPv6(stateDir string, address netip.Addr) (*Authority, error) {
	only := netip.PrefixFrom(address, address.BitLen()).String()
	return load(filepath.Join(Dir(stateDir), "ipv6-ca.key"), append([]string{only}, permittedRanges...))
}

func load(keyPath string, ranges []string) (*Authority, error) {
	both, err := os.ReadFile(keyPath)
	if errors.Is(err, fs.ErrNotExist) {
		both, err = create(keyPath, ranges)
	}
	if err != nil {
		return nil, fmt.Errorf("local CA: %w", err)
	}
	a := &Authority{files: []file{{keyPath, both, 0o600}}}
	a.pair, err = tls.X509KeyPair(both, both)
	if err != nil {
		return nil, fmt.Errorf("local CA %s: %w; restore the file, or remove it and restart the clients that trust ca.crt",
			keyPath, err)
	}
	a.PEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.pair.Certificate[0]})
	return a, nil
}

// template returns a certificate that is valid from 1970 to 9999, since a board with no clock may boot with any date.
func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Unix(0, 0),
		NotAfter:              time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
}

func create(path string, ranges []string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	ca := template("holdfast-ca-" + rand.Text()[:8])
	ca.IsCA, ca.MaxPathLenZero, ca.KeyUsage = true, true, x509.KeyUsageCertSign
	ca.PermittedDNSDomainsCritical, ca.PermittedDNSDomains = true, []string{"localhost"}
	for _, cidr := range ranges {
		_, network, _ := net.ParseCIDR(cidr)
		ca.PermittedIPRanges = append(ca.PermittedIPRanges, network)
	}
	certificate, err := x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	both := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	stateDir := filepath.Dir(filepath.Dir(path))
	if err := errors.Join(atomicfile.SyncDir(stateDir), atomicfile.Write(path, both, 0o600)); err != nil {
		return nil, err
	}
	return both, nil
}

// Serving issues a certificate for localhost and the given addresses. It lives only in memory.
func (a *Authority) Serving(addresses ...net.IP) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf := template("holdfast")
	leaf.KeyUsage, leaf.DNSNames = x509.KeyUsageDigitalSignature, []string{"localhost"}
	leaf.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	for _, ip := range addresses {
		if slices.ContainsFunc(a.pair.Leaf.PermittedIPRanges, func(r *net.IPNet) bool { return r.Contains(ip) }) {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, leaf, a.pair.Leaf, key.Public(), a.pair.PrivateKey)
	return tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}, err
}
