package replay

import (
	"encoding/json"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// maxRefusal is far above the API server's own messages, unless they quote a long request.
const maxRefusal = 4 << 10

// Refusals keeps upstream's 403s, and its 404s for resources that it does not serve. A program that probes for a right
// or for a CRD carries on after those, but waits or exits after a 503.
type Refusals struct{ *boundedStore[struct{}] }

// RequestKey identifies a request, whatever form and encoding it asks for.
type RequestKey struct {
	Verb        request.Verb  `json:"verb"`
	Query       request.Query `json:"query"`
	Subresource string        `json:"subresource,omitempty"`
	// Detail is the path of a request for no resource, or the hash of a TokenKey or a ReviewKey.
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

// Record keeps a refusal.
func (r Refusals) Record(owner Owner, key RequestKey, status metav1.Status) {
	if body, err := json.Marshal(status); err == nil && len(body) <= maxRefusal {
		r.put(rowKey(owner.Identity, key), entry[struct{}]{Owner: owner}, body)
	}
}

// Allowed forgets the refusal of a request that upstream now answers. A watch that is answered may be a streamed list.
func (r Refusals) Allowed(id string, key RequestKey) {
	r.remove(rowKey(id, key))
	if key.Verb == request.Watch {
		key.Verb = request.List
		r.remove(rowKey(id, key))
	}
}

// Replay returns upstream's last answer to the request, if that was a refusal.
func (r Refusals) Replay(id string, key RequestKey) (status metav1.Status, recorded time.Time, ok bool) {
	e, body, ok := r.get(rowKey(id, key))
	ok = ok && json.Unmarshal(body, &status) == nil
	return status, e.Recorded, ok
}

// refusalKey returns false for a request whose refusal is not replayed. A refused write gets a 503 offline.
func refusalKey(call *request.Call) (RequestKey, bool) {
	key, ok := KeyOf(call.Info, ""), true
	switch {
	case IsTokenRequest(call.Info):
		var token TokenKey
		token, ok = ParseTokenRequest(call.Query, call.ContentType(), call.Body)
		key.Detail = rowKey("", token)
	case IsReview(call.Info):
		var review ReviewKey
		review, ok = ParseReview(call.Info, call.Pod, call.ContentType(), call.Body)
		key.Detail = rowKey("", review)
	case call.Verb == request.Document:
		key = KeyOf(call.Info, documentKeyOf(call).Path)
	case isReadOnlyPath(call):
		key = KeyOf(call.Info, pathKeyOf(call).Path)
	default:
		ok = call.Verb.IsRead()
	}
	return key, ok
}

// RecordRefusal takes the code of any answer from upstream, and the body of a 403 or a 404 if that is an object.
func (h Handler) RecordRefusal(call *request.Call, code int, body wire.Object) {
	key, ok := refusalKey(call)
	if !ok {
		return
	}
	refused := code == http.StatusForbidden || code == http.StatusNotFound && call.Verb.IsRead()
	// The cache keeps the absence of one object, since it must order that among all else that it knows of the object.
	if !refused || call.Query.IsAbsentBy(body) {
		h.Refusals.Allowed(call.Identity, key)
		return
	}
	status, ok := body.Status()
	if !ok || int(status.Code) != code {
		// The 404 of a group that is not served is plain text. This is what client-go makes of it.
		generic := apierrors.NewGenericServerResponse(code, call.HTTP.Method, schema.GroupResource{}, "", "", 0, false)
		status = generic.ErrStatus
	}
	h.Refusals.Record(ownerOf(call), key, status)
}

// ReplayRefusal returns nil unless upstream's last answer to the same request was a refusal.
func (h Handler) ReplayRefusal(call *request.Call) *request.Response {
	key, replayed := refusalKey(call)
	status, recorded, found := h.Refusals.Replay(call.Identity, key)
	if !replayed || !found {
		return nil
	}
	response := render.Status(call.Info, status)
	response.Recorded = recorded
	return response
}
