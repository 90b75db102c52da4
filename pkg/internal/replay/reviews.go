package replay

import (
	"bytes"
	"encoding/json"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/builtin"
	"github.com/holdfast-edge/holdfast/pkg/internal/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/wire"
)

var (
	tokenReviews  = request.Resource{Group: "authentication.k8s.io", Version: "v1", Plural: "tokenreviews"}
	accessReviews = request.Resource{Group: "authorization.k8s.io", Version: "v1", Plural: "subjectaccessreviews"}
)

// Reviews keeps TokenReview and SubjectAccessReview answers, so that kubelet goes on admitting its callers.
type Reviews struct{ *shelf[struct{}] }

// IsReview reports whether the request is a review that can be replayed.
func IsReview(info *request.Info) bool {
	resource := info.Query.Resource
	return info.Verb == request.Create && (resource == tokenReviews || resource == accessReviews) && info.Query.Namespace+info.Query.Name == ""
}

// StoresReviews reports whether reviews may be stored. One kind is of no use without the other.
func StoresReviews(stores func(resource string) bool) bool {
	return stores(tokenReviews.String()) && stores(accessReviews.String())
}

// ReviewQuestion is a review, in canonical form.
type ReviewQuestion struct {
	// Token is the one that a TokenReview asks about. Only the question's hash is stored.
	Token     string                                   `json:"token,omitempty"`
	Audiences []string                                 `json:"audiences,omitempty"`
	Access    *authorizationv1.SubjectAccessReviewSpec `json:"access,omitempty"`
}

// ParseReview fails if decoding would drop any part of the question.
func ParseReview(info *request.Info, contentType string, body []byte) (ReviewQuestion, bool) {
	encoding, ok := wire.EncodingOf(contentType)
	if !ok {
		encoding = wire.JSON
	}
	object, err := wire.ParseObject(encoding, body)
	if err != nil {
		return ReviewQuestion{}, false
	}
	object.Type.APIVersion = info.Query.Resource.APIVersion()
	if info.Query.Resource == accessReviews {
		var review authorizationv1.SubjectAccessReview
		object.Type.Kind = "SubjectAccessReview"
		ok = builtin.Decode(object.Item, &review) == nil && render.DecodesWhole(object)
		return ReviewQuestion{Access: &review.Spec}, ok
	}
	var review authenticationv1.TokenReview
	object.Type.Kind = "TokenReview"
	ok = builtin.Decode(object.Item, &review) == nil && review.Spec.Token != "" && render.DecodesWhole(object)
	return ReviewQuestion{Token: review.Spec.Token, Audiences: review.Spec.Audiences}, ok
}

// storedReview is an answer with the reviewed token, which it echoes, cut out.
type storedReview struct {
	Encoding wire.Encoding `json:"encoding"`
	Parts    [][]byte      `json:"parts"`
}

// Record keeps an answer.
func (r Reviews) Record(owner Owner, question ReviewQuestion, answer wire.Object) {
	stored := storedReview{Encoding: answer.Item.Encoding, Parts: [][]byte{answer.Append(nil)}}
	row := label[struct{}]{Owner: owner}
	if question.Token != "" {
		stored.Parts = bytes.Split(stored.Parts[0], []byte(question.Token))
		var echoed authenticationv1.TokenReview
		err := builtin.Decode(answer.Item, &echoed)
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
func (r Reviews) Replay(id string, question ReviewQuestion) (wire.Object, time.Time, bool) {
	l, body, ok := r.get(keyOf(id, question))
	var stored storedReview
	if !ok || json.Unmarshal(body, &stored) != nil {
		return wire.Object{}, l.Recorded, false
	}
	object, err := wire.ParseObject(stored.Encoding, bytes.Join(stored.Parts, []byte(question.Token)))
	return object, l.Recorded, err == nil
}

// Refused forgets the answer to a question that upstream now refuses.
func (r Reviews) Refused(id string, question ReviewQuestion) { r.remove(keyOf(id, question)) }
