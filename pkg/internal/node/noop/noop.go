// Package noop decides which writes would change nothing, so that they can be answered offline. Many programs make one
// at each start, and exit if it fails. It never changes what is stored: what it cannot prove, it refuses.
package noop

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"mime"
	"net/http"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var (
	errKind        = errors.New("only the API server can take a write of its kind")
	errNotAllowed  = errors.New("this caller is not known to be allowed it")
	errAbsent      = errors.New("the object does not exist")
	errChanges     = errors.New("it would change the object")
	errUnconfirmed = errors.New("an earlier write to the object may or may not have been applied")
)

// Judge learns from upstream's answers who may write what, and decides offline.
type Judge struct {
	Cache    *cache.Cache
	Writes   replay.Writes
	NodeName func() string
}

// isCandidate leaves out the updates of Leases: a renewal is a claim on the present, even if its bytes are the old ones.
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
func (j Judge) Observe(o request.Outcome) {
	if o.DryRun || !isCandidate(o.Info) && o.Verb != request.Delete {
		return
	}
	owner := replay.Owner{Identity: o.Identity, IsNodeIdentity: o.IsNodeIdentity}
	if o.Offline {
		if o.MaybeSent && o.Code == http.StatusServiceUnavailable && o.Query.Name != "" {
			j.Writes.Record(owner, objectKey(o.Query), replay.WriteInfo{Unconfirmed: true})
		}
		return
	}
	if o.Succeeded() {
		j.Writes.Remove(o.Identity, objectKey(o.Query))
	}
	key := replay.KeyOf(o.Info, "")
	switch {
	case o.Verb == request.Delete:
	case o.Code == http.StatusForbidden:
		j.Writes.Record(owner, key, replay.WriteInfo{})
	// The API server looks for a conflict only once it has authorized the request.
	case o.Succeeded(), o.Code == http.StatusConflict:
		known, _ := j.Writes.Last(o.Identity, key)
		known.Allowed = true
		if o.Succeeded() && patchType(o.HTTP) == types.ApplyYAMLPatchType {
			known.Applied = applyHash(o.HTTP, o.Body)
		}
		j.Writes.Record(owner, key, known)
	}
}

func patchType(r *http.Request) types.PatchType {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return types.PatchType(mediaType)
}

func applyHash(r *http.Request, body []byte) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %s", r.URL.Query().Get("fieldManager"), body)))
}

// Judge implements proxy.NoOpJudge.
func (j Judge) Judge(client cache.Client, isNode bool, info *request.Info, r *http.Request, body []byte) (request.Query, error) {
	query := info.Query
	if !isCandidate(info) {
		return query, errKind
	}
	if info.Verb == request.Create {
		var ok bool
		if query, ok = CreatedBy(info, r.Header.Get("Content-Type"), body); !ok {
			return query, errKind
		}
	}
	known, answered := j.Writes.Last(client.Identity, replay.KeyOf(info, ""))
	// Both the Node authorizer and the system:node role let every node write its own Node.
	ownNode := isNode && query.Resource == request.Core("nodes") && query.Name == j.NodeName()
	if !known.Allowed && (answered || !ownNode) {
		return query, errNotAllowed
	}
	stored, err := j.stored(client, query, info.Verb)
	if err != nil {
		return query, err
	}
	if _, unconfirmed := j.Writes.Last(client.Identity, objectKey(query)); unconfirmed && string(body) != "{}" {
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

// stored settles for an object's metadata, which is all that some clients read, unless the write replaces the whole.
func (j Judge) stored(client cache.Client, query request.Query, verb request.Verb) (object, error) {
	o, err := j.read(client, query.In(request.Whole))
	if err != nil && !errors.Is(err, errAbsent) && verb != request.Update {
		return j.read(client, query.In(request.Metadata))
	}
	return o, err
}

func (j Judge) read(client cache.Client, query request.Query) (o object, err error) {
	err = j.Cache.Read(client, cache.Read{Query: query, Get: true}, func(answer *cache.Answer) error {
		o = object{Object: wire.Object{Type: wire.Type{APIVersion: query.Resource.APIVersion(), Kind: answer.RESTMapping.Kind}}, form: answer.Form}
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
	return query, parseErr == nil && err == nil && request.IsName(meta.Name) && (meta.Namespace == "" || meta.Namespace == query.Namespace)
}
