package identity

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	// retiredFor lets a client go on with its old certificate for a while after a rotation.
	retiredFor = 10 * time.Minute
	pollEvery  = 2 * time.Second
	// ExpiryWarning is how long before its expiry a certificate is warned of.
	ExpiryWarning = 14 * 24 * time.Hour
)

// Keyring holds the key pairs of the kubeconfigs, and follows their rotation.
type Keyring struct {
	log *slog.Logger
	// reading serializes access to the sources, so that a slow disk holds up no known caller.
	reading sync.Mutex
	sources []*source

	mu        sync.Mutex
	pairs     []*pair
	authority []byte
	roots     *x509.CertPool
	token     string
	node      *kubeconfig.File
}

type source struct {
	path, context string
	files         []string
	seen          []fs.FileInfo
	// failed has the files read again though they look the same: the cause may have passed.
	failed bool
}

type pair struct {
	who         Identity
	certificate *tls.Certificate
	source      *source
	retired     time.Time
}

// NewKeyring takes the node's kubeconfig first. Certificate files that do not exist yet are no error.
func NewKeyring(files []*kubeconfig.File, log *slog.Logger) (*Keyring, error) {
	k := &Keyring{log: log}
	for _, file := range files {
		k.sources = append(k.sources, &source{path: file.Path, context: file.Asked})
	}
	if _, err := files[0].Authority(); err != nil {
		return nil, err
	}
	for _, s := range k.sources {
		if err := k.read(s); errors.Is(err, fs.ErrNotExist) {
			log.Info("a client certificate does not exist yet; it will be used once it does", "kubeconfig", s.path)
		} else if err != nil {
			return nil, err
		}
	}
	return k, nil
}

// Run follows the files until ctx ends.
func (k *Keyring) Run(ctx context.Context) {
	poll, warn := time.NewTicker(pollEvery), time.NewTicker(24*time.Hour)
	defer poll.Stop()
	defer warn.Stop()
	k.warnOfExpiry()
	for {
		select {
		case <-poll.C:
			k.refresh()
		case <-warn.C:
			k.warnOfExpiry()
		case <-ctx.Done():
			return
		}
	}
}

func (k *Keyring) warnOfExpiry() {
	for _, certificate := range k.Certificates() {
		if time.Until(certificate.NotAfter) < ExpiryWarning {
			k.log.Warn("a client certificate is near or past its expiry; kubelet does not start with an expired one",
				"kubeconfig", certificate.Kubeconfig, "notAfter", certificate.NotAfter)
		}
	}
}

func (k *Keyring) refresh() {
	k.reading.Lock()
	defer k.reading.Unlock()
	for _, s := range k.sources {
		changed := !slices.EqualFunc(s.seen, stat(s.files), sameFile)
		if !changed && !s.failed {
			continue
		}
		err := k.read(s)
		if s.failed = err != nil; s.failed && changed {
			k.log.Warn("cannot read a changed kubeconfig or certificate", "error", err)
		}
	}
}

func stat(paths []string) []fs.FileInfo {
	infos := make([]fs.FileInfo, len(paths))
	for i, path := range paths {
		infos[i], _ = os.Stat(path)
	}
	return infos
}

func sameFile(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// read looks at each file before it reads it, so that no change is missed.
func (k *Keyring) read(s *source) error {
	s.files = []string{s.path}
	s.seen = stat(s.files)
	file, err := kubeconfig.Load(s.path, s.context)
	if err != nil {
		k.hold(s, nil)
		return err
	}
	for _, path := range []string{file.User.ClientCertificate, file.User.ClientKey, file.User.TokenFile, file.Cluster.CertificateAuthority} {
		if path != "" {
			s.files = append(s.files, path)
		}
	}
	s.seen = append(s.seen, stat(s.files[1:])...)
	if s == k.sources[0] {
		k.trust(file)
	}
	certificate, err := file.KeyPair()
	k.hold(s, certificate)
	return err
}

func (k *Keyring) trust(file *kubeconfig.File) {
	bundle, err := file.Authority()
	token := file.Token()
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.node, k.token = file, token; err != nil {
		return
	}
	if k.authority, k.roots = bundle, nil; bundle != nil {
		k.roots = x509.NewCertPool()
		k.roots.AppendCertsFromPEM(bundle)
	}
}

// hold makes certificate, which may be nil, the source's current one.
func (k *Keyring) hold(s *source, certificate *tls.Certificate) {
	k.mu.Lock()
	defer k.mu.Unlock()
	found := false
	for _, p := range k.pairs {
		switch {
		case p.source != s:
		case certificate != nil && p.certificate.Leaf.Equal(certificate.Leaf):
			p.retired, found = time.Time{}, true
		case p.retired.IsZero():
			p.retired = time.Now()
		}
	}
	k.pairs = slices.DeleteFunc(k.pairs, func(p *pair) bool { return !p.counts() })
	if certificate != nil && !found {
		subject := certificate.Leaf.Subject
		proof := append([]string{subject.CommonName}, slices.Sorted(slices.Values(subject.Organization))...)
		who := Identity{ID: idOf("cert-", proof), Name: subject.CommonName, IsNodeIdentity: true}
		k.pairs = append(k.pairs, &pair{who: who, certificate: certificate, source: s})
		k.log.Info("holding a client certificate", "user", who.Name, "notAfter", certificate.Leaf.NotAfter)
	}
}

func (p *pair) counts() bool { return p.retired.IsZero() || time.Since(p.retired) < retiredFor }

// find returns the best pair that pick accepts: a current one, else the last retired.
func (k *Keyring) find(pick func(*pair) bool) *pair {
	k.mu.Lock()
	defer k.mu.Unlock()
	var best *pair
	for _, p := range k.pairs {
		if p.counts() && pick(p) && (best == nil || !best.retired.IsZero()) {
			best = p
		}
	}
	return best
}

// recognize returns the identity of a presented certificate, and that identity's current pair.
func (k *Keyring) recognize(presented *x509.Certificate) (Identity, *tls.Certificate) {
	same := func(p *pair) bool { return bytes.Equal(p.certificate.Leaf.Raw, presented.Raw) }
	held := k.find(same)
	if held == nil {
		k.refresh()
		if held = k.find(same); held == nil {
			return Identity{}, nil
		}
	}
	if current := k.find(func(p *pair) bool { return p.source == held.source && p.who.ID == held.who.ID }); current != nil {
		held = current
	}
	return held.who, held.certificate
}

func (k *Keyring) pairOf(id string) *tls.Certificate {
	if p := k.find(func(p *pair) bool { return p.who.ID == id }); p != nil {
		return p.certificate
	}
	return nil
}

func (k *Keyring) certificateName(id string) (string, bool) {
	if p := k.find(func(p *pair) bool { return p.who.ID == id }); p != nil {
		return p.who.Name, true
	}
	return "", false
}

func (k *Keyring) nodePair() *pair {
	return k.find(func(p *pair) bool { return p.source == k.sources[0] })
}

// Node returns the identity of the node's own certificate, once there is one.
func (k *Keyring) Node() (Identity, bool) {
	if p := k.nodePair(); p != nil {
		return p.who, true
	}
	return Identity{}, false
}

// NodeName returns the name in the node's certificate, or "".
func (k *Keyring) NodeName() string {
	who, _ := k.Node()
	if name, ok := strings.CutPrefix(who.Name, "system:node:"); ok {
		return name
	}
	return ""
}

// Own returns the credential for requests that Holdfast makes as the node. No caller is ever given it.
func (k *Keyring) Own() upstream.Credential {
	if p := k.nodePair(); p != nil {
		return upstream.Credential{Certificate: p.certificate}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return upstream.Credential{Token: k.token}
}

// Authority returns the CA bundle that the API server is verified with, or nil.
func (k *Keyring) Authority() []byte {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.authority
}

// TLS returns the settings for verifying the API server.
func (k *Keyring) TLS() *tls.Config {
	k.mu.Lock()
	defer k.mu.Unlock()
	return &tls.Config{
		MinVersion:         tls.VersionTLS12,
		RootCAs:            k.roots,
		ServerName:         k.node.Cluster.TLSServerName,
		InsecureSkipVerify: k.node.Cluster.InsecureSkipTLSVerify, //nolint:gosec // Only if the kubeconfig says so.
	}
}

// Certificates describes the current certificates.
func (k *Keyring) Certificates() []status.Certificate {
	k.mu.Lock()
	defer k.mu.Unlock()
	certificates := []status.Certificate{}
	for _, p := range k.pairs {
		if p.retired.IsZero() {
			certificates = append(certificates, status.Certificate{Kubeconfig: p.source.path, NotAfter: p.certificate.Leaf.NotAfter})
		}
	}
	return certificates
}
