package replay

import (
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/builtin"
	"github.com/holdfast-edge/holdfast/pkg/internal/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/wire"
)

// TokenResource is how the cache policy names pod tokens.
const TokenResource = "serviceaccounts/token"

// TokenQuestion is a TokenRequest for one pod.
type TokenQuestion struct {
	Namespace      string   `json:"namespace"`
	ServiceAccount string   `json:"serviceAccount"`
	Pod            string   `json:"pod"`
	PodUID         string   `json:"podUID"`
	Audiences      []string `json:"audiences,omitempty"`
	Seconds        int64    `json:"seconds,omitempty"`
}

// TokenInfo describes a stored token.
type TokenInfo struct {
	Question TokenQuestion `json:"question"`
	Encoding wire.Encoding `json:"encoding"`
	// Hash is the token's identity.Hash.
	Hash string `json:"hash"`
}

// Tokens keeps each pod's last real token.
type Tokens struct{ *shelf[TokenInfo] }

// IsTokenRequest reports whether the request asks for a service account's token.
func IsTokenRequest(info *request.Info) bool {
	return info.Verb == request.Create && info.Subresource == "token" && info.Query.Resource == request.Core("serviceaccounts") && !info.DryRun
}

// ParseTokenRequest fails for a token that is not bound to one pod.
func ParseTokenRequest(query request.Query, contentType string, body []byte) (TokenQuestion, bool) {
	var asked authenticationv1.TokenRequest
	if builtin.DecodeBody(contentType, body, &asked) != nil {
		return TokenQuestion{}, false
	}
	pod := asked.Spec.BoundObjectRef
	if pod == nil || pod.Kind != "Pod" || pod.UID == "" {
		return TokenQuestion{}, false
	}
	return TokenQuestion{
		Namespace: query.Namespace, ServiceAccount: query.Name, Pod: pod.Name, PodUID: string(pod.UID),
		Audiences: slices.Sorted(slices.Values(asked.Spec.Audiences)), Seconds: ptr.Deref(asked.Spec.ExpirationSeconds, 0),
	}, true
}

// IssuedToken returns the token in a TokenRequest's answer, or "".
func IssuedToken(answer wire.Object) string {
	var issued authenticationv1.TokenRequest
	if builtin.Decode(answer.Item, &issued) != nil {
		return ""
	}
	return issued.Status.Token
}

// Record keeps an answer that holds the given token.
func (t Tokens) Record(owner Owner, question TokenQuestion, answer wire.Object, token string) {
	info := TokenInfo{Question: question, Encoding: answer.Item.Encoding, Hash: identity.Hash(token)}
	t.put(keyOf(owner.Identity, question), label[TokenInfo]{Owner: owner, Info: info}, answer.Append(nil))
}

// Replay returns the last answer to the very same question.
func (t Tokens) Replay(id string, question TokenQuestion) (wire.Object, time.Time, bool) {
	l, body, ok := t.get(keyOf(id, question))
	if !ok {
		return wire.Object{}, l.Recorded, false
	}
	object, err := wire.ParseObject(l.Info.Encoding, body)
	return object, l.Recorded, err == nil
}

// Refused forgets the answer to a question that upstream now refuses.
func (t Tokens) Refused(id string, question TokenQuestion) { t.remove(keyOf(id, question)) }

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
