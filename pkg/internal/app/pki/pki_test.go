package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func verify(a *Authority, der []byte, host string, now time.Time) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.PEM)
	_, err := must(x509.ParseCertificate(der)).Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: now})
	return err
}

func TestTheServingCertificateIsValidWhateverTheClockSays(t *testing.T) {
	a := must(Open(t.TempDir()))
	// An address that the CA may not vouch for would void the whole certificate.
	serving := must(a.Serving(net.ParseIP("169.254.2.1"), net.ParseIP("192.0.2.1")))
	for _, now := range []time.Time{time.Unix(0, 0), time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)} {
		for _, host := range []string{"localhost", "127.0.0.1", "::1", "169.254.2.1"} {
			if err := verify(a, serving.Certificate[0], host, now); err != nil {
				t.Errorf("%s in %d: %v", host, now.Year(), err)
			}
		}
	}
}

func TestTheCAsKeyCannotVouchForOtherNames(t *testing.T) {
	a := must(Open(t.TempDir()))
	for _, host := range []string{"example.com", "kubernetes.default.svc", "notlocalhost", "192.0.2.1", "2001:db8::1"} {
		leaf := template("leaf")
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = []net.IP{ip}
		} else {
			leaf.DNSNames = []string{host}
		}
		der := must(x509.CreateCertificate(rand.Reader, leaf, a.pair.Leaf, a.pair.Leaf.PublicKey, a.pair.PrivateKey))
		var invalid x509.CertificateInvalidError
		if err := verify(a, der, host, time.Now()); !errors.As(err, &invalid) || invalid.Reason != x509.CANotAuthorizedForThisName {
			t.Errorf("%s: got %v", host, err)
		}
	}
}

func TestTheCAIsNeverReplaced(t *testing.T) {
	dir := t.TempDir()
	first, keyPath := must(Open(dir)), filepath.Join(Dir(dir), "ca.key")
	if mode := must(os.Stat(keyPath)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the key has mode %v", mode)
	}
	if err := os.Remove(CertificatePath(dir)); err != nil {
		t.Fatal(err)
	}
	must(Open(dir))
	if err := os.Truncate(keyPath, 10); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), keyPath) {
		t.Errorf("a damaged key gave %v", err)
	}
	if !bytes.Equal(must(os.ReadFile(CertificatePath(dir))), first.PEM) {
		t.Error("ca.crt is no longer the first certificate")
	}
}
