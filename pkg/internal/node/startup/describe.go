package startup

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/noop"
)

// maxRequestBytes bounds one request, with its body.
const maxRequestBytes = 16 << 10

// matters reports whether a client may depend on the same answer at its next start.
func matters(o request.Outcome) bool {
	switch {
	case o.Continue != "", o.DryRun, o.Verb == request.Health, replay.HoldsToken(o.Info):
		return false
	case isWrite(o.Info):
		// A client that started in spite of a refused write can do without it.
		return (o.Succeeded() || o.Verb == request.Create && o.Code == http.StatusConflict) && !isReport(o)
	}
	return o.Succeeded() || o.Code == http.StatusForbidden || o.Code == http.StatusNotFound
}

func isWrite(info *request.Info) bool {
	switch info.Verb {
	case request.Create:
		return !replay.IsReview(info) && !replay.IsTokenRequest(info)
	case request.Update, request.Patch, request.Delete, request.DeleteCollection:
		return true
	}
	return false
}

// isReport recognizes the writes that only tell of a program's state: Events, and conditions on a Node, such as the
// NetworkUnavailable that flannel and Calico set at each start. They log a failure of these, and carry on.
func isReport(o request.Outcome) bool {
	if o.Query.Resource.IsEvents() {
		return true
	}
	if o.Verb != request.Patch || o.Query.Resource != request.Core("nodes") || o.Subresource != "status" {
		return false
	}
	var patch map[string]map[string]json.RawMessage
	if json.Unmarshal(o.Body, &patch) != nil || len(patch) != 1 {
		return false
	}
	delete(patch["status"], "$setElementOrder/conditions")
	return slices.Equal(slices.Collect(maps.Keys(patch["status"])), []string{"conditions"})
}

// describe returns the request as it is recorded. Its body is nil unless a rehearsal needs that.
func (r *Recorder) describe(o request.Outcome) Request {
	q := Request{
		Saved: request.Save(o.Info, o.HTTP), Identity: o.Identity, User: o.User, IsNodeIdentity: o.IsNodeIdentity,
		Verb: o.Verb, Query: o.Query, Subresource: o.Subresource, Code: o.Code, At: time.Now(),
	}
	switch {
	case !isWrite(o.Info):
		if o.Verb == request.Create {
			q.Body = bytes.Clone(o.Body)
		}
	case o.Query.Resource.IsLeases() && o.Query.Namespace != corev1.NamespaceNodeLease && o.Query.Name != "":
		q.Effect = Renewal
	case r.options.BootID != "" && bytes.Contains(o.Body, []byte(r.options.BootID)) && !putsNode(o):
		q.Effect = ChangeAtBoot
	case o.Code == http.StatusConflict:
		// Only the name matters to the answer.
		created, _ := noop.CreatedBy(o.Info, q.ContentType, o.Body)
		q.Body, _ = json.Marshal(map[string]map[string]string{"metadata": {"name": created.Name}})
		q.Effect, q.Query, q.ContentType = NoChange, created, wire.MediaJSON
	case !o.Unchanged:
		q.Effect = Change
	// An update sends back what the client has just read, so its body says nothing of the next one.
	case o.Verb == request.Update, !r.options.Stores(o.Query.Resource.String()):
		q.Effect = NoChange
	default:
		q.Effect, q.Body = NoChange, withoutVersion(o.Body)
	}
	return q
}

// putsNode recognizes a body in which the boot ID is kubelet's doing, and not the client's.
func putsNode(o request.Outcome) bool {
	return o.Verb == request.Update && o.Query.Resource == request.Core("nodes")
}

// withoutVersion drops a patch's precondition, which the client takes from a fresh read at each start.
func withoutVersion(patch []byte) []byte {
	var members, metadata map[string]json.RawMessage
	if json.Unmarshal(patch, &members) != nil || json.Unmarshal(members["metadata"], &metadata) != nil || metadata["resourceVersion"] == nil {
		return bytes.Clone(patch)
	}
	delete(metadata, "resourceVersion")
	members["metadata"], _ = json.Marshal(metadata)
	patch, _ = json.Marshal(members)
	return patch
}

// sameAs reports whether two requests ask the same, and so stand once in a record.
func (q Request) sameAs(other Request) bool {
	if q.Verb != other.Verb || q.Query != other.Query || q.Subresource != other.Subresource || q.Effect != other.Effect ||
		q.Identity != other.Identity || q.UserAgent != other.UserAgent || !bytes.Equal(q.Body, other.Body) {
		return false
	}
	// A request for no resource has only its path to go by.
	return q.Query.Resource.Plural != "" || q.Path() == other.Path() && q.Accept == other.Accept
}

// Path returns the request's path, without its query.
func (q Request) Path() string {
	path, _, _ := strings.Cut(q.URI, "?")
	return path
}

// String names the request for a person.
func (q Request) String() string {
	switch {
	case q.Verb == request.List, q.Verb == request.Watch:
		return strings.ToUpper(string(q.Verb)) + " " + q.Query.String()
	case q.Verb == request.Create && q.Effect == NoChange:
		return q.Method + " " + q.Path() + " (" + q.Query.Name + ")"
	}
	return q.Method + " " + q.Path()
}
