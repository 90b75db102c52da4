package replay

import (
	"bytes"
	"encoding/json"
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
	tokenReviews       = request.Resource{Group: authenticationv1.GroupName, Version: "v1", Plural: "tokenreviews"}
	selfReviews        = request.Resource{Group: authenticationv1.GroupName, Version: "v1", Plural: "selfsubjectreviews"}
	accessReviews      = request.Resource{Group: authorizationv1.GroupName, Version: "v1", Plural: "subjectaccessreviews"}
	localAccessReviews = request.Resource{Group: authorizationv1.GroupName, Version: "v1", Plural: "localsubjectaccessreviews"}
	selfAccessReviews  = request.Resource{Group: authorizationv1.GroupName, Version: "v1", Plural: "selfsubjectaccessreviews"}
	selfRulesReviews   = request.Resource{Group: authorizationv1.GroupName, Version: "v1", Plural: "selfsubjectrulesreviews"}

	reviewKinds = map[request.Resource]string{
		tokenReviews: "TokenReview", selfReviews: "SelfSubjectReview", accessReviews: "SubjectAccessReview",
		localAccessReviews: "LocalSubjectAccessReview", selfAccessReviews: "SelfSubjectAccessReview", selfRulesReviews: "SelfSubjectRulesReview",
	}
)

// Reviews keeps the answers to reviews, so that kubelet goes on admitting its callers, and programs can ask for their own rights.
type Reviews struct{ *shelf[reviewInfo] }

type reviewInfo struct {
	// Resource is empty for the two reviews that kubelet makes.
	Resource string `json:"resource,omitempty"`
}

// IsReview reports whether the request is a review that can be replayed.
func IsReview(info *request.Info) bool {
	q := info.Query
	return info.Verb == request.Create && reviewKinds[q.Resource] != "" && q.Name == "" && (q.Namespace != "") == (q.Resource == localAccessReviews)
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
	// Token is the one that a TokenReview asks about. Only the question's hash is stored.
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

// IsStored reports whether the cache policy lets the answer be stored.
func (q ReviewKey) IsStored(stores func(resource string) bool) bool {
	return storesReview(stores, q.Resource)
}

// ParseReview fails if decoding would drop any part of the question. caller is the pod that asks, if it is one.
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
	question := ReviewKey{Resource: resource.String()}
	switch review := message.(type) {
	case *authenticationv1.TokenReview:
		return ReviewKey{Token: review.Spec.Token, Audiences: review.Spec.Audiences}, review.Spec.Token != ""
	case *authorizationv1.SubjectAccessReview:
		return ReviewKey{Access: &review.Spec}, true
	case *authorizationv1.LocalSubjectAccessReview:
		question.Namespace, question.Access = info.Query.Namespace, &review.Spec
	case *authorizationv1.SelfSubjectAccessReview:
		question.SelfAccess = &review.Spec
	case *authorizationv1.SelfSubjectRulesReview:
		question.Namespace = review.Spec.Namespace
	case *authenticationv1.SelfSubjectReview:
		question.Pod = caller
	}
	return question, true
}

// storedReview is an answer with the reviewed token, which it echoes, cut out.
type storedReview struct {
	Encoding wire.Encoding `json:"encoding"`
	Parts    [][]byte      `json:"parts"`
}

// Record keeps an answer.
func (r Reviews) Record(owner Owner, question ReviewKey, answer wire.Object) {
	stored := storedReview{Encoding: answer.Item.Encoding, Parts: [][]byte{answer.Append(nil)}}
	row := label[reviewInfo]{Owner: owner, Info: reviewInfo{question.Resource}}
	if question.Token != "" {
		stored.Parts = bytes.Split(stored.Parts[0], []byte(question.Token))
		var echoed authenticationv1.TokenReview
		err := scheme.Decode(answer.Item, &echoed)
		// Anyone who can reach kubelet can have it ask about made-up tokens.
		row.Expendable = !echoed.Status.Authenticated
		if len(stored.Parts) == 1 && (err != nil || echoed.Spec.Token != "") {
			// The token is in there in some other spelling.
			r.Refused(owner.Identity, question)
			return
		}
	}
	body, _ := json.Marshal(stored) // Bytes always encode.
	r.put(keyOf(owner.Identity, question), row, body)
}

// Replay returns the last answer to the very same question.
func (r Reviews) Replay(id string, question ReviewKey) (wire.Object, time.Time, bool) {
	l, body, ok := r.get(keyOf(id, question))
	var stored storedReview
	if !ok || json.Unmarshal(body, &stored) != nil {
		return wire.Object{}, l.Recorded, false
	}
	object, err := wire.ParseObject(stored.Encoding, bytes.Join(stored.Parts, []byte(question.Token)))
	return object, l.Recorded, err == nil
}

// Refused forgets the answer to a question that upstream now refuses.
func (r Reviews) Refused(id string, question ReviewKey) { r.remove(keyOf(id, question)) }
