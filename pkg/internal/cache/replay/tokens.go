package replay

import (
	"errors"
	"net/http"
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
type Tokens struct{ *boundedStore[TokenInfo] }

// IsTokenRequest reports whether the request asks for a service account's token.
func IsTokenRequest(info *request.Info) bool {
	return info.Verb == request.Create && info.Subresource == "token" &&
		info.Query.Resource == request.Core("serviceaccounts") && !info.DryRun
}

// ParseTokenRequest fails for a token that is bound to an object without its UID, since the name may pass to another.
func ParseTokenRequest(query request.Query, contentType string, body []byte) (TokenKey, bool) {
	var asked authenticationv1.TokenRequest
	if scheme.DecodeBody(contentType, body, &asked) != nil {
		return TokenKey{}, false
	}
	key := TokenKey{
		Namespace: query.Namespace, ServiceAccount: query.Name,
		Audiences: slices.Sorted(slices.Values(asked.Spec.Audiences)),
		Seconds:   ptr.Deref(asked.Spec.ExpirationSeconds, 0),
	}
	switch bound := asked.Spec.BoundObjectRef; {
	case bound == nil:
	case bound.UID == "":
		return TokenKey{}, false
	case bound.Kind == "Pod":
		key.Pod, key.PodUID = bound.Name, string(bound.UID)
	default:
		key.BoundTo = bound
	}
	return key, true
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
	t.put(rowKey(owner.Identity, info.Key), entry[TokenInfo]{Owner: owner, Info: info}, answer.Append(nil))
}

// Replay returns the last answer to the very same request.
func (t Tokens) Replay(id string, key TokenKey) (wire.Object, time.Time, bool) {
	e, body, ok := t.get(rowKey(id, key))
	if !ok {
		return wire.Object{}, e.Recorded, false
	}
	object, err := wire.ParseObject(e.Info.Encoding, body)
	return object, e.Recorded, err == nil
}

// Refused forgets the answer to a request that upstream now refuses.
func (t Tokens) Refused(id string, key TokenKey) { t.remove(rowKey(id, key)) }

// Erase removes the tokens that pick chooses, and returns how many.
func (t Tokens) Erase(pick func(identity string, info TokenInfo) bool) int {
	return t.forget(func(e entry[TokenInfo]) bool { return pick(e.Identity, e.Info) })
}

// Of describes an identity's tokens.
func (t Tokens) Of(id string) []TokenInfo {
	var infos []TokenInfo
	t.each(func(_ string, e entry[TokenInfo]) {
		if e.Identity == id {
			infos = append(infos, e.Info)
		}
	})
	return infos
}

func (h Handler) recordToken(call *request.Call, response *request.Response) {
	key, parsed := ParseTokenRequest(call.Query, call.ContentType(), call.Body)
	if response.Code != http.StatusCreated {
		h.Tokens.Refused(call.Identity, key)
		return
	}
	answer, _ := objectOf(response)
	token := IssuedToken(answer)
	if !parsed || token == "" {
		return
	}
	if h.Cache.Policy().Stores(TokenResource) {
		info := TokenInfo{Key: key}
		info.Hash, info.Expires = h.Credentials.Describe(token)
		h.Tokens.Record(ownerOf(call), info, answer)
	}
	// The pod can then use the token offline even if it has not yet done so online. A token that names its audiences is
	// meant for someone else, such as a vault, and the API server must not be handed it.
	if len(key.Audiences) == 0 {
		h.Credentials.Learn(token)
	}
}

func (h Handler) replayToken(call *request.Call) (*request.Response, error) {
	key, parsed := ParseTokenRequest(call.Query, call.ContentType(), call.Body)
	answer, recorded, found := h.Tokens.Replay(call.Identity, key)
	if !parsed || !found {
		return nil, errors.New("no token was issued to this caller for the same account, pod, audiences and lifetime")
	}
	return created(call, answer, recorded)
}
