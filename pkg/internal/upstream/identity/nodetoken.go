package identity

import (
	"context"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// nodeTokenUser returns the user of the token in the node's kubeconfig, if upstream has named it, and stores it. That
// token is in Tokens, since kubelet presents the same one.
func (k *Keyring) nodeTokenUser() (who Identity, token string, known bool) {
	k.mu.Lock()
	c, own, file := k.connection, k.ownToken, k.node
	k.mu.Unlock()
	if c == nil || own.Credential.Token == "" || k.nodePair() != nil {
		return Identity{}, "", false
	}
	if who, known = c.Tokens.userOf(own.hash); known {
		who.IsNodeIdentity = true
		k.setUser(file, who)
	}
	return who, own.Credential.Token, known
}

// unnamedToken is the node's token until upstream has named its user. It holds back Holdfast's own requests for that
// one review, because the node's name depends on it.
type unnamedToken struct {
	tokens *Tokens
	caller Caller
}

// Obtain implements upstream.Source.
func (u unnamedToken) Obtain(ctx context.Context) (upstream.Credential, error) {
	select {
	case <-u.tokens.LearnIssued(u.caller.Credential.Token):
		return u.Last(), nil
	case <-ctx.Done():
		return upstream.Credential{}, context.Cause(ctx)
	}
}

// Last implements upstream.Source.
func (u unnamedToken) Last() upstream.Credential { return u.caller.Credential }

// Rejected implements upstream.Source. Only a change of the kubeconfig can help.
func (unnamedToken) Rejected(upstream.Credential) {}

// userOf is lookup for a token that no caller has presented.
func (t *Tokens) userOf(hash string) (Identity, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	row, ok := t.rows[hash]
	return row.Identity, ok
}

// notifyPresented says that Holdfast now has a credential for the identity.
func (t *Tokens) notifyPresented(id string) {
	t.mu.Lock()
	notify := t.onPresented
	t.mu.Unlock()
	notify(id)
}
