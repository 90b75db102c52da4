package replay

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// maxRefusal is far above the API server's own messages, unless they quote a long request.
const maxRefusal = 4 << 10

// Refusals keeps upstream's 403s, and its 404s for resources that it does not serve. A program that probes for a right
// or for a CRD carries on after those, but waits or exits after a 503.
type Refusals struct{ *shelf[struct{}] }

// RequestKey identifies a request, whatever form and encoding it asks for.
type RequestKey struct {
	Verb        request.Verb  `json:"verb"`
	Query       request.Query `json:"query"`
	Subresource string        `json:"subresource,omitempty"`
	// Detail is the path of a request for no resource, or the hash of a question that is sent as a POST.
	Detail string `json:"detail,omitempty"`
}

// KeyOf returns the key of a request that has no body, or whose body does not matter.
func KeyOf(info *request.Info, path string) RequestKey {
	key := RequestKey{Verb: info.Verb, Query: info.Query.In(request.Whole), Subresource: info.Subresource}
	if info.Query.Resource.Plural == "" {
		key.Detail = path
	}
	return key
}

// KeyOfPost returns the key of a TokenRequest or a review.
func KeyOfPost[Q TokenKey | ReviewKey](info *request.Info, question Q) RequestKey {
	key := KeyOf(info, "")
	key.Detail = keyOf("", question)
	return key
}

// Record keeps a refusal.
func (r Refusals) Record(owner Owner, key RequestKey, status metav1.Status) {
	if body, err := json.Marshal(status); err == nil && len(body) <= maxRefusal {
		r.put(keyOf(owner.Identity, key), label[struct{}]{Owner: owner}, body)
	}
}

// Allowed forgets the refusal of a request that upstream now answers. A watch that is answered may be a streamed list.
func (r Refusals) Allowed(id string, key RequestKey) {
	r.remove(keyOf(id, key))
	if key.Verb == request.Watch {
		key.Verb = request.List
		r.remove(keyOf(id, key))
	}
}

// Replay returns upstream's last answer to the request, if that was a refusal.
func (r Refusals) Replay(id string, key RequestKey) (status metav1.Status, recorded time.Time, ok bool) {
	l, body, ok := r.get(keyOf(id, key))
	ok = ok && json.Unmarshal(body, &status) == nil
	return status, l.Recorded, ok
}
