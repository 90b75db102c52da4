package replay

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var (
	tokenReviews       = v1(authenticationv1.GroupName, "tokenreviews")
	selfReviews        = v1(authenticationv1.GroupName, "selfsubjectreviews")
	accessReviews      = v1(authorizationv1.GroupName, "subjectaccessreviews")
	localAccessReviews = v1(authorizationv1.GroupName, "localsubjectaccessreviews")
	selfAccessReviews  = v1(authorizationv1.GroupName, "selfsubjectaccessreviews")
	selfRulesReviews   = v1(authorizationv1.GroupName, "selfsubjectrulesreviews")

	reviewKinds = map[request.Resource]string{
		tokenReviews: "TokenReview", selfReviews: "SelfSubjectReview", accessReviews: "SubjectAccessReview",
		localAccessReviews: "LocalSubjectAccessReview", selfAccessReviews: "SelfSubjectAccessReview",
		selfRulesReviews: "SelfSubjectRulesReview",
	}
)

func v1(group, plural string) request.Resource {
	return request.Resource{Group: group, Version: "v1", Plural: plural}
}

// Reviews keeps the answers to reviews, so that kubelet goes on admitting its callers, and programs can ask for their
// own rights.
type Reviews struct{ *boundedStore[reviewInfo] }

type reviewInfo struct {
	// Resource is empty for the two reviews that kubelet makes.
	Resource string `json:"resource,omitempty"`
}

// IsReview reports whether the request is a review that can be replayed.
func IsReview(info *request.Info) bool {
	q := info.Query
	inScope := (q.Namespace != "") == (q.Resource == localAccessReviews)
	return info.Verb == request.Create && reviewKinds[q.Resource] != "" && q.Name == "" && inScope
}

// HoldsToken reports whether the request's body is a token, which must never reach the disk.
func HoldsToken(info *request.Info) bool {
	return info.Query.Resource.String() == tokenReviews.String()
}

// storesReview treats kubelet's two reviews as one, since either is of no use without the other.
func storesReview(stores func(resource string) bool, resource string) bool {
	if resource != "" {
		return stores(resource)
	}
	return stores(tokenReviews.String()) && stores(accessReviews.String())
}

// ReviewKey is a review, in canonical form.
type ReviewKey struct {
	// Token is the one that a TokenReview asks about. Only the key's hash is stored.
	Token     string                                   `json:"token,omitempty"`
	Audiences []string                                 `json:"audiences,omitempty"`
	Access    *authorizationv1.SubjectAccessReviewSpec `json:"access,omitempty"`

	// Resource is empty for a TokenReview and a SubjectAccessReview.
	Resource   string                                       `json:"resource,omitempty"`
	Namespace  string                                       `json:"namespace,omitempty"`
	SelfAccess *authorizationv1.SelfSubjectAccessReviewSpec `json:"selfAccess,omitempty"`
	// Pod is the caller of a SelfSubjectReview. The pods of one account share an identity, but the answer names the pod.
	Pod types.UID `json:"pod,omitempty"`
}

// ParseReview fails if decoding would drop any part of the request. caller is the pod that asks, if it is one.
func ParseReview(info *request.Info, caller types.UID, contentType string, body []byte) (ReviewKey, bool) {
	encoding, ok := wire.EncodingOf(contentType)
	if !ok {
		encoding = wire.JSON
	}
	resource := info.Query.Resource
	object, parseErr := wire.ParseObject(encoding, body)
	object.Type = wire.Type{APIVersion: resource.APIVersion(), Kind: reviewKinds[resource]}
	message, err := scheme.New(object.Type)
	if parseErr != nil || err != nil || scheme.Decode(object.Item, message) != nil || !render.DecodesWhole(object) {
		return ReviewKey{}, false
	}
	key := ReviewKey{Resource: resource.String()}
	switch review := message.(type) {
	case *authenticationv1.TokenReview:
		return ReviewKey{Token: review.Spec.Token, Audiences: review.Spec.Audiences}, review.Spec.Token != ""
	case *authorizationv1.SubjectAccessReview:
		return ReviewKey{Access: &review.Spec}, true
	case *authorizationv1.LocalSubjectAccessReview:
		key.Namespace, key.Access = info.Query.Namespace, &review.Spec
	case *authorizationv1.SelfSubjectAccessReview:
		key.SelfAccess = &review.Spec
	case *authorizationv1.SelfSubjectRulesReview:
		key.Namespace = review.Spec.Namespace
	case *authenticationv1.SelfSubjectReview:
		key.Pod = caller
	}
	return key, true
}

// storedReview is an answer with the reviewed token, which it echoes, cut out.
type storedReview struct {
	Encoding wire.Encoding `json:"encoding"`
	Parts    [][]byte      `json:"parts"`
}

// Record keeps an answer.
func (r Reviews) Record(owner Owner, key ReviewKey, answer wire.Object) {
	stored := storedReview{Encoding: answer.Item.Encoding, Parts: [][]byte{answer.Append(nil)}}
	row := entry[reviewInfo]{Owner: owner, Info: reviewInfo{key.Resource}}
	if key.Token != "" {
		stored.Parts = bytes.Split(stored.Parts[0], []byte(key.Token))
		var echoed authenticationv1.TokenReview
		err := scheme.Decode(answer.Item, &echoed)
		// Anyone who can reach kubelet can have it ask about made-up tokens.
		row.Expendable = !echoed.Status.Authenticated
		if len(stored.Parts) == 1 && (err != nil || echoed.Spec.Token != "") {
			// The token is in there in some other spelling.
			r.Refused(owner.Identity, key)
			return
		}
	}
	body, _ := json.Marshal(stored) // Bytes always encode.
	r.put(rowKey(owner.Identity, key), row, body)
}

// Replay returns the last answer to the very same request.
func (r Reviews) Replay(id string, key ReviewKey) (wire.Object, time.Time, bool) {
	e, body, ok := r.get(rowKey(id, key))
	var stored storedReview
	if !ok || json.Unmarshal(body, &stored) != nil {
		return wire.Object{}, e.Recorded, false
	}
	object, err := wire.ParseObject(stored.Encoding, bytes.Join(stored.Parts, []byte(key.Token)))
	return object, e.Recorded, err == nil
}

// Refused forgets the answer to a request that upstream now refuses.
func (r Reviews) Refused(id string, key ReviewKey) { r.remove(rowKey(id, key)) }

func (h Handler) reviewKeyOf(call *request.Call) (ReviewKey, bool) {
	key, parsed := ParseReview(call.Info, call.Pod, call.ContentType(), call.Body)
	return key, parsed && storesReview(h.Cache.Policy().Stores, key.Resource)
}

func (h Handler) recordReview(call *request.Call, response *request.Response) {
	key, stored := h.reviewKeyOf(call)
	answer, parsed := objectOf(response)
	switch {
	case !stored:
	case response.Code != http.StatusCreated:
		h.Reviews.Refused(call.Identity, key)
	case parsed:
		h.Reviews.Record(ownerOf(call), key, answer)
	}
}

func (h Handler) replayReview(call *request.Call) (*request.Response, error) {
	key, stored := h.reviewKeyOf(call)
	answer, recorded, found := h.Reviews.Replay(call.Identity, key)
	switch {
	case !stored || !found:
		return nil, errors.New("this caller has not had the very same question answered")
	case h.Credentials.HasExpired(key.Token):
		return nil, errors.New("the token in question had expired when the link was last up")
	}
	return created(call, answer, recorded)
}
