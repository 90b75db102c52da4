package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/atomicfile"
)

// A local certificate stands for a kubeconfig with an exec plugin. It is self-signed, so nothing that trusts the local
// CA or the cluster's accepts it. Holdfast knows it by its bytes.

const localName = "holdfast:local"

// LocalPath returns the file with the key and the certificate that stand for a kubeconfig.
func LocalPath(stateDir string, f *kubeconfig.File) string {
	return filepath.Join(Dir(stateDir), "client-"+identity.Key(f)+".pem")
}

// WithLocalCertificate returns the kubeconfig with its local certificate in place of its plugin. That is named by its
// file, so that a copy of the kubeconfig gives nobody the key.
func WithLocalCertificate(stateDir string, f *kubeconfig.File) (*kubeconfig.File, error) {
	path, err := filepath.Abs(LocalPath(stateDir, f))
	local, u := *f, f.User
	local.User = &api.AuthInfo{
		ClientCertificate: path, ClientKey: path, Impersonate: u.Impersonate, ImpersonateUID: u.ImpersonateUID,
		ImpersonateGroups: u.ImpersonateGroups, ImpersonateUserExtra: u.ImpersonateUserExtra,
	}
	return &local, err
}

// RefuseLocal is the VerifyConnection of a listener on which no local certificate may count.
func RefuseLocal(state tls.ConnectionState) error {
	if len(state.PeerCertificates) > 0 && state.PeerCertificates[0].Subject.CommonName == localName {
		return errors.New("a local certificate is not accepted at this address")
	}
	return nil
}

// LocalCertificates makes and keeps the local certificates of one state folder.
type LocalCertificates struct {
	StateDir string

	mu   sync.Mutex
	held map[string]localPair
}

type localPair struct {
	both []byte
	leaf *x509.Certificate
}

// For returns a kubeconfig's certificate. It makes one on first use, and writes its file again if that is gone. An
// error in doing so comes with the certificate, which a running client may still have.
func (l *LocalCertificates) For(f *kubeconfig.File) (*x509.Certificate, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	path := LocalPath(l.StateDir, f)
	pair, ok := l.held[path]
	if !ok {
		var err error
		if pair, err = loadLocal(path); err != nil {
			return nil, err
		}
		if l.held == nil {
			l.held = map[string]localPair{}
		}
		l.held[path] = pair
	}
	_, err := atomicfile.WriteIfMissing(path, pair.both, 0o600)
	return pair.leaf, err
}

// RemoveOthers removes the certificates of all kubeconfigs but these, so that none is handed out that does not count.
func (l *LocalCertificates) RemoveOthers(files []*kubeconfig.File) error {
	kept := map[string]bool{}
	for _, f := range files {
		kept[filepath.Base(LocalPath(l.StateDir, f))] = true
	}
	names, err := fs.Glob(os.DirFS(Dir(l.StateDir)), "client-*.pem")
	for _, name := range names {
		if !kept[name] {
			err = errors.Join(err, os.Remove(filepath.Join(Dir(l.StateDir), name)))
		}
	}
	return err
}

// loadLocal replaces a damaged file, which no client could use either.
func loadLocal(path string) (localPair, error) {
	both, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return localPair{}, err
	}
	if pair, err := tls.X509KeyPair(both, both); err == nil && pair.Leaf.Subject.CommonName == localName {
		return localPair{both, pair.Leaf}, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return localPair{}, err
	}
	leaf := template(localName)
	leaf.KeyUsage, leaf.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	certificate, err := x509.CreateCertificate(rand.Reader, leaf, leaf, key.Public(), key)
	if err != nil {
		return localPair{}, err
	}
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	leaf, err = x509.ParseCertificate(certificate)
	if err := errors.Join(keyErr, err, atomicfile.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return localPair{}, err
	}
	both = slices.Concat(keyPEM, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	return localPair{both, leaf}, atomicfile.Write(path, both, 0o600)
}
