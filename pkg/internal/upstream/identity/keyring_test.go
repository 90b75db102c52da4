package identity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/atomicfile"
)

const nodeConfig = `{"current-context": "first", "contexts": [{"name": "first", "context": {"cluster": "c", "user": "u"}}],
"clusters": [{"name": "c", "cluster": {"server": "https://api.example"}}],
"users": [{"name": "u", "user": {"client-certificate": "node.pem", "client-key": "node.pem"}}]}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// issue writes a key pair whose dates, which count for nothing locally, are long past.
func issue(t *testing.T, dir string, organizations ...string) *x509.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "system:node:edge", Organization: organizations}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	must(t, atomicfile.Write(filepath.Join(dir, "node.pem"), both, 0o600))
	certificate, err := x509.ParseCertificate(der)
	must(t, err)
	return certificate
}

// newNode starts before its certificate exists.
func newNode(t *testing.T) (r Registry, dir string) {
	dir = t.TempDir()
	path := filepath.Join(dir, "kubeconfig")
	must(t, os.WriteFile(path, []byte(nodeConfig), 0o600))
	file, err := kubeconfig.Load(path, "")
	must(t, err)
	r.Keyring, err = NewKeyring([]*kubeconfig.File{file}, slog.New(slog.DiscardHandler))
	must(t, err)
	return r, dir
}

func presenting(r Registry, certificate *x509.Certificate, header http.Header) Caller {
	return r.Caller(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate}}, header)
}

func bearer(token string) http.Header { return http.Header{"Authorization": {"Bearer " + token}} }

func TestOnlyAKubeconfigsCertificateCounts(t *testing.T) {
	r, dir := newNode(t)
	own, lookalike := issue(t, dir), issue(t, t.TempDir())
	if c := presenting(r, own, bearer("t")); c.Credential.Certificate == nil || c.Credential.Token != "" || r.NodeName() != "edge" {
		t.Errorf("the kubeconfig's certificate with a token is %+v", c)
	}
	if c := presenting(r, lookalike, nil); c != (Caller{identity: anonymous}) {
		t.Errorf("another certificate with the same name is %+v", c)
	}
	if c := presenting(r, lookalike, bearer("t")); c.Credential.Certificate != nil || c.Credential.Token != "t" {
		t.Errorf("another certificate with a token is %+v", c)
	}
}

func TestARotatedCertificateCountsForTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, dir := newNode(t)
		go r.Run(t.Context())
		old := issue(t, dir, "a", "b")
		who := presenting(r, old, nil).identity
		synctest.Wait()
		current := issue(t, dir, "b", "a")
		time.Sleep(10*time.Minute - time.Second)
		if c := presenting(r, old, nil); c.identity != who || !c.Credential.Certificate.Leaf.Equal(current) {
			t.Errorf("the old certificate is %+v, want %+v with the new pair", c, who)
		}
		time.Sleep(time.Second + pollEvery)
		if presenting(r, old, nil).identity != anonymous || presenting(r, current, nil).identity != who {
			t.Error("after ten minutes, only the new certificate should count")
		}
	})
}

func TestAnOldCertificateNeverBorrowsWiderRights(t *testing.T) {
	r, dir := newNode(t)
	old := issue(t, dir, "system:nodes")
	who := presenting(r, old, nil).identity
	if presenting(r, issue(t, dir, "system:masters"), nil).identity.ID == who.ID {
		t.Error("other organizations share a cache")
	}
	if c := presenting(r, old, nil); c.identity != who || !c.Credential.Certificate.Leaf.Equal(old) {
		t.Errorf("the old certificate is %+v", c)
	}
}

func TestARewrittenKubeconfigMayRenameItsCurrentContext(t *testing.T) {
	r, dir := newNode(t)
	must(t, atomicfile.Write(filepath.Join(dir, "kubeconfig"), []byte(strings.ReplaceAll(nodeConfig, "first", "second")), 0o600))
	if presenting(r, issue(t, dir), nil).identity == anonymous {
		t.Error("the node's certificate no longer counts")
	}
}

func TestAFailedReadIsTriedAgain(t *testing.T) {
	r, dir := newNode(t)
	certificate, path := issue(t, dir), filepath.Join(dir, "node.pem")
	intact, err := os.ReadFile(path)
	must(t, err)
	// The file looks the same before and after, as when a read fails for want of a descriptor or a permission.
	for _, contents := range [][]byte{make([]byte, len(intact)), intact} {
		must(t, os.WriteFile(path, contents, 0o600))
		must(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
		r.refresh()
	}
	if presenting(r, certificate, nil).identity == anonymous {
		t.Error("the node's certificate does not count")
	}
}
