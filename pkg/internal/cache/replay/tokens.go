package replay

import (
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// TokenResource is how the cache policy names pod tokens.
const TokenResource = "serviceaccounts/token"

// TokenKey is a TokenRequest, in canonical form.
type TokenKey struct {
	Namespace      string   `json:"namespace"`
	ServiceAccount string   `json:"serviceAccount"`
	Pod            string   `json:"pod"`
	PodUID         string   `json:"podUID"`
	Audiences      []string `json:"audiences,omitempty"`
	Seconds        int64    `json:"seconds,omitempty"`
	// BoundTo is the Secret or the Node that a token is bound to in place of a pod.
	BoundTo *authenticationv1.BoundObjectReference `json:"boundTo,omitempty"`
}

// TokenInfo describes a stored token.
type TokenInfo struct {
	Key      TokenKey      `json:"question"`
	Encoding wire.Encoding `json:"encoding"`
	// Hash is the token's identity.Hash.
	Hash    string    `json:"hash"`
	Expires time.Time `json:"expires,omitzero"`
}

// Tokens keeps the last real token that each TokenRequest was given.
type Tokens struct{ *shelf[TokenInfo] }

// IsTokenRequest reports whether the request asks for a service account's token.
func IsTokenRequest(info *request.Info) bool {
	return info.Verb == request.Create && info.Subresource == "token" && info.Query.Resource == request.Core("serviceaccounts") && !info.DryRun
}

// ParseTokenRequest fails for a token that is bound to an object without its UID, since the name may pass to another.
func ParseTokenRequest(query request.Query, contentType string, body []byte) (TokenKey, bool) {
	var asked authenticationv1.TokenRequest
	if scheme.DecodeBody(contentType, body, &asked) != nil {
		return TokenKey{}, false
	}
	question := TokenKey{
		Namespace: query.Namespace, ServiceAccount: query.Name,
		Audiences: slices.Sorted(slices.Values(asked.Spec.Audiences)), Seconds: ptr.Deref(asked.Spec.ExpirationSeconds, 0),
	}
	switch bound := asked.Spec.BoundObjectRef; {
	case bound == nil:
	case bound.UID == "":
		return TokenKey{}, false
	case bound.Kind == "Pod":
		question.Pod, question.PodUID = bound.Name, string(bound.UID)
	default:
		question.BoundTo = bound
	}
	return question, true
}

// IssuedToken returns the token in a TokenRequest's answer, or "".
func IssuedToken(answer wire.Object) string {
	var issued authenticationv1.TokenRequest
	if scheme.Decode(answer.Item, &issued) != nil {
		return ""
	}
	return issued.Status.Token
}

// Record keeps the answer that holds the token which info describes.
func (t Tokens) Record(owner Owner, info TokenInfo, answer wire.Object) {
	info.Encoding = answer.Item.Encoding
	t.put(keyOf(owner.Identity, info.Key), label[TokenInfo]{Owner: owner, Info: info}, answer.Append(nil))
}

// Replay returns the last answer to the very same question.
func (t Tokens) Replay(id string, question TokenKey) (wire.Object, time.Time, bool) {
	l, body, ok := t.get(keyOf(id, question))
	if !ok {
		return wire.Object{}, l.Recorded, false
	}
	object, err := wire.ParseObject(l.Info.Encoding, body)
	return object, l.Recorded, err == nil
}

// Refused forgets the answer to a question that upstream now refuses.
func (t Tokens) Refused(id string, question TokenKey) { t.remove(keyOf(id, question)) }

// Erase removes the tokens that pick chooses, and returns how many.
func (t Tokens) Erase(pick func(identity string, info TokenInfo) bool) int {
	return t.forget(func(l label[TokenInfo]) bool { return pick(l.Identity, l.Info) })
}

// Of describes an identity's tokens.
func (t Tokens) Of(id string) []TokenInfo {
	var infos []TokenInfo
	t.each(func(_ string, l label[TokenInfo]) {
		if l.Identity == id {
			infos = append(infos, l.Info)
		}
	})
	return infos
}
