package identity

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	// rotationGrace lets a client go on with its old certificate for a while after a rotation.
	rotationGrace = 10 * time.Minute
	// ExpiryWarning is how long before its expiry a certificate is warned of.
	ExpiryWarning = 14 * 24 * time.Hour
)

// Keyring has the key pairs of the kubeconfigs, and follows their rotation. A caller's certificate proves an identity
// only if it is one of these, since Holdfast needs the private key to relay the request, or if it is the local
// certificate of a kubeconfig with an exec plugin.
type Keyring struct {
	log *slog.Logger
	// reading serializes access to the sources, so that a slow disk delays no caller whose certificate is known.
	reading sync.Mutex
	sources []*source
	// refreshes counts the looks at the sources that have begun.
	refreshes atomic.Uint64

	mu    sync.Mutex
	pairs []*pair
	// connection is nil until Connect.
	connection *connection
	users      map[string]userRow
	// The rest is from the node's kubeconfig.
	authority []byte
	roots     *x509.CertPool
	ownToken  Caller
	node      *kubeconfig.File
}

type pair struct {
	who         Identity
	certificate *tls.Certificate
	source      *source
	// retired is when the pair was rotated out, or zero while it is current.
	retired time.Time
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
		err := k.read(s)
		if errors.Is(err, fs.ErrNotExist) {
			log.Info("a client certificate does not exist yet; it will be used once it does", "kubeconfig", s.path)
		} else if err != nil {
			return nil, err
		}
	}
	return k, nil
}

// setCurrent makes certificate, which may be nil, the source's current one, and retires the previous one.
func (k *Keyring) setCurrent(s *source, certificate *tls.Certificate) {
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
	k.pairs = slices.DeleteFunc(k.pairs, func(p *pair) bool { return !p.isValid() })
	if certificate != nil && !found {
		who := identityOfCertificate(certificate.Leaf)
		k.pairs = append(k.pairs, &pair{who: who, certificate: certificate, source: s})
		k.log.Info("holding a client certificate", "user", who.Name, "notAfter", certificate.Leaf.NotAfter)
	}
}

func identityOfCertificate(leaf *x509.Certificate) Identity {
	subject := leaf.Subject
	proof := append([]string{subject.CommonName}, slices.Sorted(slices.Values(subject.Organization))...)
	return Identity{ID: idOf("cert-", proof), Name: subject.CommonName, IsNodeIdentity: true}
}

func (p *pair) isValid() bool { return p.retired.IsZero() || time.Since(p.retired) < rotationGrace }

// find returns the best pair that pick accepts: a current one, else the last retired.
func (k *Keyring) find(pick func(*pair) bool) *pair {
	k.mu.Lock()
	defer k.mu.Unlock()
	var best *pair
	for _, p := range k.pairs {
		if p.isValid() && pick(p) && (best == nil || !best.retired.IsZero()) {
			best = p
		}
	}
	return best
}

// recognize returns the identity of a presented certificate, and that identity's current pair.
func (k *Keyring) recognize(presented *x509.Certificate) (Identity, *tls.Certificate) {
	same := func(p *pair) bool { return bytes.Equal(p.certificate.Leaf.Raw, presented.Raw) }
	known := k.find(same)
	if known == nil {
		// A client may use a new certificate before the next poll has seen it.
		k.refresh()
		known = k.find(same)
	}
	if known == nil {
		return Identity{}, nil
	}
	current := k.find(func(p *pair) bool { return p.source == known.source && p.who.ID == known.who.ID })
	return known.who, cmp.Or(current, known).certificate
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

// Node returns the identity of the node's kubeconfig: that of its certificate, or the last that upstream has proven.
func (k *Keyring) Node() (Identity, bool) {
	if p := k.nodePair(); p != nil {
		return p.who, true
	}
	if who, _, known := k.nodeTokenUser(); known {
		return who, true
	}
	k.mu.Lock()
	file, hasUser := k.node, k.ownToken.hash != "" || k.node != nil && k.sources[0].plugin != nil
	k.mu.Unlock()
	if !hasUser {
		return Identity{}, false
	}
	return k.user(file)
}

// NodeName returns the name in the node's identity, or "".
func (k *Keyring) NodeName() string {
	who, _ := k.Node()
	if name, ok := strings.CutPrefix(who.Name, "system:node:"); ok {
		return name
	}
	return ""
}

// Own returns the credential for requests that Holdfast makes as the node. No caller is ever given it. It does not
// wait: that is left to the request.
func (k *Keyring) Own() upstream.Credential {
	if p := k.nodePair(); p != nil {
		return upstream.Credential{Certificate: p.certificate}
	}
	_, _, named := k.nodeTokenUser()
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.connection == nil:
	case k.sources[0].plugin != nil:
		return upstream.Credential{Source: k.sources[0].plugin}
	case k.ownToken.hash != "" && !named:
		return upstream.Credential{Source: unnamedToken{k.connection.Tokens, k.ownToken}}
	}
	return k.ownToken.Credential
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
			notAfter := p.certificate.Leaf.NotAfter
			certificates = append(certificates, status.Certificate{Kubeconfig: p.source.path, NotAfter: notAfter})
		}
	}
	return certificates
}
