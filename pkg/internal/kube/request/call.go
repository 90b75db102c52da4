package request

import (
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Call is a request together with what is known of its caller. The proxy's extensions are given one, and must not keep
// it after they return.
type Call struct {
	*Info
	HTTP *http.Request
	// Body is the request's. It is nil for a read, and if it was too large or cut off.
	Body []byte

	// Identity keys the cache. It is empty while the caller is unknown.
	Identity, User string
	// IsNodeIdentity is set for the node's own programs, and IsThisNode for the identity that kubelet has.
	IsNodeIdentity, IsThisNode bool
	HasCertificate             bool
	// Component is set if the caller has been recognized as one, whatever its user agent.
	Component Component
	// Pod is the pod that the caller's token is bound to, if any.
	Pod types.UID

	// InOutage is set once the link has failed the request, so that its answer will not be upstream's.
	InOutage bool
	// MaybeSent is set for a request that the API server has not answered, but that may have reached it.
	MaybeSent bool
	// Rehearsal is set when holdfast check only asks what the answer would be, so nothing may be changed.
	Rehearsal bool
}

// Is reports whether the caller seems to be the component. That is no proof without its identity.
func (c *Call) Is(component Component) bool { return component.Matches(c.UserAgent, c.Component) }

// ContentType returns that of the request's body.
func (c *Call) ContentType() string { return c.HTTP.Header.Get("Content-Type") }

// Outcome is a known caller's request, and how it was answered.
type Outcome struct {
	Call
	Code int
	// Offline is set if the API server did not answer.
	Offline bool
	// Written is the object that the API server answered a write with, if it did.
	Written wire.Object
	// Unchanged is set if that object is older than the request, which therefore changed nothing.
	Unchanged bool
}

// Succeeded reports whether the answer was no error.
func (o Outcome) Succeeded() bool { return o.Code < http.StatusBadRequest }

// Response is a small answer that Holdfast gives in the API server's place.
type Response struct {
	Code   int
	Header http.Header
	Body   []byte
	// Recorded is when upstream gave or last confirmed it. It is zero for an answer that is not from the cache.
	Recorded time.Time
}

// NewResponse returns a Response with a Content-Type.
func NewResponse(code int, contentType string, body []byte) *Response {
	return &Response{Code: code, Header: http.Header{"Content-Type": {contentType}}, Body: body}
}

// IsWrite reports whether the verb can change objects.
func (v Verb) IsWrite() bool {
	return v == Create || v == Update || v == Patch || v == Delete || v == DeleteCollection
}

// Removed reports whether a write removed the object that it was answered with. That is so for a DELETE with nothing to
// wait for, and for an update that took away the last finalizer.
func (info *Info) Removed(meta *metav1.ObjectMeta) bool {
	if meta.DeletionTimestamp == nil {
		return info.Verb == Delete
	}
	graceIsOver := meta.DeletionGracePeriodSeconds != nil && *meta.DeletionGracePeriodSeconds == 0
	// A namespace has finalizers in its spec too.
	return len(meta.Finalizers) == 0 && graceIsOver && info.Query.Name != "" && info.Query.Resource != Core("namespaces")
}

// GroupResource returns the resource as a Status names it.
func (r Resource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Plural}
}

// IsPodStatusPatch reports whether the request is the one by which kubelet reports on a pod.
func (info *Info) IsPodStatusPatch() bool {
	return info.Verb == Patch && info.Subresource == "status" && info.Query.Resource == Core("pods")
}
