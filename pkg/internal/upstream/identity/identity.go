// Package identity establishes who is calling, and which credential goes upstream for them. It owns the node's key
// pairs (Keyring) and the record of accepted bearer tokens (Tokens). It authorizes nothing, never goes by User-Agent,
// and may not log or store a token.
package identity

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// Identity is a proven caller.
type Identity struct {
	// ID keys the cache. It is a hash of all that authorization can depend on.
	ID   string `json:"id"`
	Name string `json:"name"`
	// IsNodeIdentity marks the node's own programs: the Keyring's users, a node's token, and kube-proxy.
	IsNodeIdentity bool `json:"essential,omitempty"`
}

// AnonymousUser is the name of callers with no credential.
const AnonymousUser = "system:anonymous"

var anonymous = Identity{ID: "anonymous", Name: AnonymousUser}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

func idOf[T any](prefix string, proof T) string {
	data, _ := json.Marshal(proof) // A proof consists of strings, so this cannot fail.
	return prefix + digest(data)[:27]
}

// Caller is the credential that one request came with.
type Caller struct {
	Credential upstream.Credential
	// identity is set for a certificate and for an anonymous caller. That of a token is looked up by its hash.
	identity Identity
	// hash identifies a bearer token.
	hash string
	// plugin is set for a local certificate.
	plugin *plugin
}

func tokenCaller(token string) Caller {
	return Caller{Credential: upstream.Credential{Token: token}, hash: Hash(token)}
}

// Key groups a caller's requests before its identity is known.
func (c Caller) Key() string { return c.identity.ID + c.hash }

// Registry identifies callers.
type Registry struct {
	*Keyring
	*Tokens
}

// Caller reads a request's credential. It costs no round trip.
func (r Registry) Caller(connection *tls.ConnectionState, header http.Header) Caller {
	if connection != nil && len(connection.PeerCertificates) > 0 {
		if c, ok := r.localCaller(connection.PeerCertificates[0]); ok {
			return c
		}
		if who, pair := r.recognize(connection.PeerCertificates[0]); pair != nil {
			return Caller{Credential: upstream.Credential{Certificate: pair}, identity: who}
		}
	}
	values := header["Authorization"]
	if len(values) == 0 {
		return Caller{identity: anonymous}
	}
	scheme, token, _ := strings.Cut(values[0], " ")
	if len(values) > 1 || !strings.EqualFold(scheme, "bearer") || token == "" || strings.ContainsAny(token, " \t") {
		// Only upstream knows what such a header means, so this caller has no identity and nothing is stored for it.
		return Caller{}
	}
	return tokenCaller(token)
}

// Known returns the caller's identity, if that is proven without asking upstream.
func (r Registry) Known(c Caller) (Identity, bool) {
	if c.plugin != nil {
		// A request that began as one user is not answered from that user's cache once the plugin gives another.
		who, ok := r.user(c.plugin.file)
		return c.identity, ok && who.ID == c.identity.ID
	}
	if c.hash == "" {
		return c.identity, c.identity.ID != ""
	}
	who, ok := r.lookup(c)
	if ok && !who.IsNodeIdentity {
		// Whatever its name and groups, the user of the node's kubeconfig is the node's own, as with a certificate.
		node, _ := r.Node()
		who.IsNodeIdentity = who.ID == node.ID
	}
	return who, ok
}

// Credential returns what Holdfast may use on an identity's behalf. For a token
// client, that is a token which it has presented to this process, unless a kubeconfig has the same user.
func (r Registry) Credential(id string) (upstream.Credential, bool) {
	if id == anonymous.ID {
		return upstream.Credential{}, true
	}
	if pair := r.pairOf(id); pair != nil {
		return upstream.Credential{Certificate: pair}, true
	}
	token := r.presentedBy(id)
	if p, _ := r.pluginOf(id); p != nil {
		if _, failure := p.state(); failure == nil || token == "" {
			return p.as(id), true
		}
	}
	if who, own, known := r.nodeTokenUser(); known && who.ID == id {
		token = own
	}
	return upstream.Credential{Token: token, Identity: id}, token != ""
}

// Name returns the user name of an identity, or its ID if that is all that is known.
func (r Registry) Name(id string) string {
	if name, ok := r.certificateName(id); ok {
		return name
	}
	if p, who := r.pluginOf(id); p != nil {
		return who.Name
	}
	if name, ok := r.tokenName(id); ok {
		return name
	}
	return id
}

const serviceAccountPrefix = "system:serviceaccount:"

// ServiceAccountUser returns the user name that a service account's tokens have.
func ServiceAccountUser(namespace, name string) string {
	return serviceAccountPrefix + namespace + ":" + name
}
