package hold

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

// A rollout often deletes the old Secret or ConfigMap at once, and that news can come before the pod's own, or alone.
// So a copy is kept of each one that an annotated pod uses, and its deletion is held as an update of that pod. A change
// to its contents is not held: other pods may share it, and a rotated credential is the only one that works.

var kinds = map[request.Resource]string{workload.Secrets: "Secret", workload.ConfigMaps: "ConfigMap"}

// objectRow is the copy of a Secret or ConfigMap, as it is stored.
type objectRow struct {
	objectInfo
	Encoding wire.Encoding `json:"encoding"`
	Raw      []byte        `json:"raw"`
}

// objectInfo is the part of a row that stays in memory.
type objectInfo struct {
	Query request.Query `json:"query"`
	RV    wire.RV       `json:"rv"`
	// Deleted is set once upstream no longer has the object. From then on Pods can only shrink.
	Deleted bool `json:"deleted,omitempty"`
	// Pods are those that the copy is kept for, in order. The slice is replaced, not changed.
	Pods []types.UID `json:"pods"`
}

type trackedObject struct {
	objectInfo
	// changed is the cache.Entry's Changed when the copy was last compared with it.
	changed wire.RV
	// retained ends when kubelet is to learn of the deletion.
	retained context.Context
	release  context.CancelFunc
}

func newTrackedObject(info objectInfo) *trackedObject {
	o := &trackedObject{objectInfo: info}
	o.retained, o.release = context.WithCancel(context.Background())
	return o
}

// forgetObject is called with h.mu held.
func (h *Holder) forgetObject(object *trackedObject) {
	delete(h.objects, object.Query)
	h.objectTable.Delete(object.Query.String())
	if object.Deleted {
		object.release()
	}
}

// Retains implements proxy.Retainer. A copy discloses the object, so it is only for a caller that is proven to be
// kubelet.
func (h *Holder) Retains(call *request.Call) bool {
	query := call.Query
	return !h.options.Off && call.IsThisNode && call.Is(request.Kubelet) && !call.Impersonated &&
		query.Form == request.Whole && query.Namespace != "" && query.Name != "" && kinds[query.Resource] != ""
}

// Retained implements proxy.Retainer.
func (h *Holder) Retained(query request.Query) (wire.Object, context.Context, bool) {
	h.mu.Lock()
	tracked := h.objects[query]
	h.mu.Unlock()
	if tracked == nil {
		return wire.Object{}, nil, false
	}
	row, found := h.objectTable.Get(query.String())
	object := wire.Object{
		Type: wire.Type{APIVersion: "v1", Kind: kinds[query.Resource]}, Item: wire.Item{Encoding: row.Encoding, Raw: row.Raw},
	}
	return object, tracked.retained, found
}

// refreshObjects brings the copies up to date with what the cache has for kubelet. So what must not be stored, or has
// been purged, has no copy either. The caller holds h.working.
func (h *Holder) refreshObjects() {
	users := map[request.Query][]types.UID{}
	h.mu.Lock()
	for query := range h.objects {
		users[query] = nil
	}
	for _, key := range slices.Sorted(maps.Keys(h.pods)) {
		if pod := h.pods[key]; !pod.Shown.Deleting {
			for _, query := range pod.Uses {
				users[query] = append(users[query], pod.UID)
			}
		}
	}
	h.mu.Unlock()
	for query, pods := range users {
		h.refreshObject(cache.Key{Identity: h.kubelet, Query: query}, pods)
	}
}

func (h *Holder) refreshObject(key cache.Key, pods []types.UID) {
	entry, _ := h.options.Cache.Entry(key)
	h.mu.Lock()
	var next objectRow
	var changed wire.RV
	if tracked := h.objects[key.Query]; tracked != nil {
		next.objectInfo, changed = tracked.objectInfo, tracked.changed
	}
	h.mu.Unlock()
	previous := next.objectInfo
	next.Query, next.Deleted = key.Query, entry.Count == 0
	if next.Deleted {
		pods = slices.DeleteFunc(pods, func(uid types.UID) bool { return !slices.Contains(previous.Pods, uid) })
	}
	if next.Pods = pods; !entry.Stored || entry.Denied || len(pods) == 0 {
		h.putObject(objectRow{objectInfo: objectInfo{Query: key.Query}}, 0)
		return
	}
	isSame := next.Deleted == previous.Deleted && slices.Equal(pods, previous.Pods)
	switch {
	case isSame && (next.Deleted || entry.Changed == changed):
		return
	case next.Deleted:
		stored, _ := h.objectTable.Get(key.Query.String())
		next.Encoding, next.Raw = stored.Encoding, stored.Raw
	default:
		_, err := h.options.Cache.Scan(key, func(meta wire.Meta, item wire.Item) {
			next.RV, next.Encoding, next.Raw = meta.RV, item.Encoding, slices.Clone(item.Raw)
		})
		if err != nil || next.Raw == nil {
			// The next pass sees what has become of it.
			return
		}
	}
	h.putObject(next, entry.Changed)
}

// putObject replaces the copy, or drops it if the row has no content or no pod.
func (h *Holder) putObject(row objectRow, changed wire.RV) {
	h.mu.Lock()
	defer h.mu.Unlock()
	tracked := h.objects[row.Query]
	switch {
	case row.Raw == nil || len(row.Pods) == 0:
		if tracked != nil {
			h.forgetObject(tracked)
		}
		return
	case tracked == nil:
		tracked = newTrackedObject(objectInfo{})
		h.objects[row.Query] = tracked
	}
	if tracked.RV != row.RV || tracked.Deleted != row.Deleted || !slices.Equal(tracked.Pods, row.Pods) {
		h.objectTable.Put(row.Query.String(), row)
	}
	tracked.objectInfo, tracked.changed = row.objectInfo, changed
}

// deletedObjects returns those whose deletion is held for the pod. The caller holds h.mu.
func (h *Holder) deletedObjects(pod *trackedPod) (deleted []*trackedObject) {
	for _, query := range pod.Uses {
		if object := h.objects[query]; object != nil && object.Deleted && slices.Contains(object.Pods, pod.UID) {
			deleted = append(deleted, object)
		}
	}
	return deleted
}

// releaseObject stops keeping a deleted object for one pod. kubelet learns of the deletion once no pod is left.
func (h *Holder) releaseObject(query request.Query, pod types.UID) {
	row, _ := h.objectTable.Get(query.String())
	row.Query, row.Pods = query, slices.DeleteFunc(slices.Clone(row.Pods), func(uid types.UID) bool { return uid == pod })
	h.putObject(row, 0)
}
