// Package noop decides which writes would change nothing, so that they can be answered offline. Many programs make one
// at each start, and exit if it fails. It never changes what is stored: what it cannot prove, it refuses.
package noop

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"mime"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var (
	errKind        = errors.New("only the API server can take a write of its kind")
	errNotAllowed  = errors.New("this caller is not known to be allowed it")
	errNoBody      = errors.New("its body was not read")
	errAbsent      = errors.New("the object does not exist")
	errChanges     = errors.New("it would change the object")
	errUnconfirmed = errors.New("an earlier write to the object may or may not have been applied")
)

// Handler learns from upstream's answers who may write what, and answers those writes offline.
type Handler struct {
	Cache    *cache.Cache
	Writes   replay.Writes
	NodeName func() string
}

// isCandidate leaves out the updates of Leases. A renewal tells others that its holder is alive now, so it must reach
// upstream even if it changes no byte.
func isCandidate(info *request.Info) bool {
	resource := info.Query.Resource
	switch info.Verb {
	case request.Create:
		return info.Subresource == "" && info.Query.Name == "" && !resource.IsEvents() && !replay.IsReview(info)
	case request.Update, request.Patch:
		return (info.Subresource == "" || info.Subresource == "status") && !resource.IsEvents() && !resource.IsLeases()
	}
	return false
}

// objectKey stands for every write to the object.
func objectKey(query request.Query) replay.RequestKey {
	return replay.RequestKey{Query: query.In(request.Whole)}
}

// Observe implements proxy.Observer.
func (h Handler) Observe(o request.Outcome) {
	if o.DryRun || !isCandidate(o.Info) && o.Verb != request.Delete {
		return
	}
	owner := replay.Owner{Identity: o.Identity, IsNodeIdentity: o.IsNodeIdentity}
	if o.Offline {
		if o.MaybeSent && o.Code == http.StatusServiceUnavailable && o.Query.Name != "" {
			h.Writes.Record(owner, objectKey(o.Query), replay.WriteInfo{Unconfirmed: true})
		}
		return
	}
	if o.Succeeded() {
		h.Writes.Remove(o.Identity, objectKey(o.Query))
	}
	key := replay.KeyOf(o.Info, "")
	switch {
	case o.Verb == request.Delete:
	case o.Code == http.StatusForbidden:
		h.Writes.Record(owner, key, replay.WriteInfo{})
	// The API server looks for a conflict only once it has authorized the request.
	case o.Succeeded(), o.Code == http.StatusConflict:
		known, _ := h.Writes.Last(o.Identity, key)
		known.Allowed = true
		if o.Succeeded() && patchType(o.HTTP) == types.ApplyYAMLPatchType {
			known.Applied = applyHash(o.HTTP, o.Body)
		}
		h.Writes.Record(owner, key, known)
	}
}

func patchType(r *http.Request) types.PatchType {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return types.PatchType(mediaType)
}

func applyHash(r *http.Request, body []byte) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %s", r.URL.Query().Get("fieldManager"), body)))
}

// HandleOffline implements proxy.OfflineHandler. It gives a write that would change nothing the answer that upstream
// would: the stored object for an update or a patch, and a 409 for a create. It refuses every other write.
func (h Handler) HandleOffline(call *request.Call) (response *request.Response, err error) {
	switch {
	case !call.Verb.IsWrite() || replay.Handles(call):
		return nil, nil
	case call.DryRun:
		return nil, errKind
	case call.Body == nil:
		return nil, errNoBody
	}
	h.Cache.FlushFor(call)
	query, err := h.target(call)
	if err != nil {
		return nil, err
	}
	err = h.Cache.Read(cache.ClientOf(call), cache.Read{Query: query, Get: true}, func(stored *cache.Answer) (err error) {
		if call.Verb == request.Create {
			exists := apierrors.NewAlreadyExists(query.Resource.GroupResource(), query.Name)
			response = render.Status(call.Info, exists.ErrStatus)
			response.Recorded = stored.Confirmed
			return nil
		}
		response, err = render.Stored(call.Info, stored)
		if err == nil && response.Code != http.StatusOK {
			return errAbsent
		}
		return err
	})
	return response, err
}

// target returns the stored object that an update would leave as it is, or that a create would conflict with.
func (h Handler) target(call *request.Call) (request.Query, error) {
	client, info, r, body := cache.ClientOf(call), call.Info, call.HTTP, call.Body
	query := info.Query
	if !isCandidate(info) {
		return query, errKind
	}
	if info.Verb == request.Create {
		var ok bool
		query, ok = CreatedBy(info, call.ContentType(), body)
		if !ok {
			return query, errKind
		}
	}
	known, answered := h.Writes.Last(client.Identity, replay.KeyOf(info, ""))
	// Both the Node authorizer and the system:node role let every node write its own Node.
	ownNode := call.IsThisNode && query.Resource == request.Core("nodes") && query.Name == h.NodeName()
	if !known.Allowed && (answered || !ownNode) {
		return query, errNotAllowed
	}
	stored, err := h.stored(client, query, info.Verb)
	if err != nil {
		return query, err
	}
	if _, unconfirmed := h.Writes.Last(client.Identity, objectKey(query)); unconfirmed && string(body) != "{}" {
		return query, errUnconfirmed
	}
	switch {
	case info.Verb == request.Create:
		return query.In(request.Metadata), nil
	case info.Verb == request.Update:
		return query, stored.checkUpdate(r.Header.Get("Content-Type"), body)
	// An apply also settles who owns each field, which only the same apply by the same manager leaves as it is.
	case patchType(r) == types.ApplyYAMLPatchType && known.Applied != applyHash(r, body):
		return query, errChanges
	}
	return query, stored.checkPatch(patchType(r), body)
}

// stored falls back on the object's metadata, which is all that some clients read. An update needs the whole object.
func (h Handler) stored(client cache.Client, query request.Query, verb request.Verb) (object, error) {
	o, err := h.read(client, query.In(request.Whole))
	if err != nil && !errors.Is(err, errAbsent) && verb != request.Update {
		return h.read(client, query.In(request.Metadata))
	}
	return o, err
}

func (h Handler) read(client cache.Client, query request.Query) (o object, err error) {
	err = h.Cache.Read(client, cache.Read{Query: query, Get: true}, func(answer *cache.Answer) error {
		o.Type, o.form = wire.Type{APIVersion: query.Resource.APIVersion(), Kind: answer.RESTMapping.Kind}, answer.Form
		o.Item = wire.Item{}
		return answer.Scan(func(_ []byte, item wire.Item) error {
			o.Item = item.Clone()
			return nil
		})
	})
	if err == nil && o.Item.Raw == nil {
		err = errAbsent
	}
	return o, err
}

// CreatedBy returns the object that a create names. It fails if the name is left to the API server.
func CreatedBy(info *request.Info, contentType string, body []byte) (request.Query, bool) {
	query := info.Query
	sent, parseErr := parseBody(contentType, body)
	meta, err := sent.Item.Meta()
	query.Name = meta.Name
	inNamespace := meta.Namespace == "" || meta.Namespace == query.Namespace
	return query, parseErr == nil && err == nil && request.IsName(meta.Name) && inNamespace
}
