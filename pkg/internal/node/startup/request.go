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

// mayBeNeeded reports whether a client may depend on getting the same answer at its next start.
func mayBeNeeded(o request.Outcome) bool {
	switch {
	case o.Continue != "", o.DryRun, o.Verb == request.Health, replay.HoldsToken(o.Info):
		return false
	case isWrite(o.Info):
		// A client that started in spite of a refused write can do without it.
		return (o.Succeeded() || o.Verb == request.Create && o.Code == http.StatusConflict) && !isInformational(o)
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

// isInformational recognizes the writes that only tell of a program's state: Events, and conditions on a Node, such as
// the NetworkUnavailable that flannel and Calico set at each start. Programs log a failure of these, and carry on.
func isInformational(o request.Outcome) bool {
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

// effectOf returns what a write did, and "" for any other request.
func effectOf(o request.Outcome, bootID string) Effect {
	switch {
	case !isWrite(o.Info):
		return ""
	case o.Query.Resource.IsLeases() && o.Query.Namespace != corev1.NamespaceNodeLease && o.Query.Name != "":
		return Renewal
	case bootID != "" && bytes.Contains(o.Body, []byte(bootID)) && !putsNode(o):
		return ChangeAtBoot
	case o.Code == http.StatusConflict, o.Unchanged:
		return NoChange
	}
	return Change
}

// newRequest returns the request as it is recorded. It has a body only if check needs one to make the request again.
func newRequest(o request.Outcome, options Options) Request {
	effect := effectOf(o, options.BootID)
	q := Request{
		Saved: request.Save(o.Info, o.HTTP), Identity: o.Identity, User: o.User, IsNodeIdentity: o.IsNodeIdentity,
		Component: o.Component, Verb: o.Verb, Query: o.Query, Subresource: o.Subresource, Code: o.Code, At: time.Now(),
		Effect: effect,
	}
	switch {
	case effect == "" && o.Verb == request.Create:
		q.Body = bytes.Clone(o.Body)
	case effect == NoChange && o.Code == http.StatusConflict:
		// The answer to a create of an object that exists depends only on its name.
		created, _ := noop.CreatedBy(o.Info, q.ContentType, o.Body)
		q.Body, _ = json.Marshal(map[string]map[string]string{"metadata": {"name": created.Name}})
		q.Query, q.ContentType = created, wire.MediaJSON
	// An update sends back what the client has just read, so its body says nothing about the next one.
	case effect == NoChange && o.Verb != request.Update && options.Stores(o.Query.Resource.String()):
		q.Body = withoutVersion(o.Body)
	}
	return q
}

// putsNode recognizes an update of a whole Node. Its body has the boot ID only because kubelet put that in the Node.
func putsNode(o request.Outcome) bool {
	return o.Verb == request.Update && o.Query.Resource == request.Core("nodes")
}

// withoutVersion drops a patch's precondition, which the client takes from a fresh read at each start.
func withoutVersion(patch []byte) []byte {
	var members, metadata map[string]json.RawMessage
	if json.Unmarshal(patch, &members) != nil || json.Unmarshal(members["metadata"], &metadata) != nil ||
		metadata["resourceVersion"] == nil {
		return bytes.Clone(patch)
	}
	delete(metadata, "resourceVersion")
	members["metadata"], _ = json.Marshal(metadata)
	patch, _ = json.Marshal(members)
	return patch
}

// sameAs reports whether two requests ask the same thing, in which case a record holds only one of them.
func (q Request) sameAs(other Request) bool {
	if q.Verb != other.Verb || q.Query != other.Query || q.Subresource != other.Subresource || q.Effect != other.Effect ||
		q.Identity != other.Identity || q.UserAgent != other.UserAgent || !bytes.Equal(q.Body, other.Body) {
		return false
	}
	// A request that names no resource, such as one for discovery, is told apart by its path and Accept header.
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
