package hold

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

// Run releases updates as they fall due, until ctx ends. With no annotated pod on the node it sleeps.
func (h *Holder) Run(ctx context.Context) {
	if h.options.Off {
		return
	}
	h.adoptStoredPods()
	for {
		var tick <-chan time.Time
		if h.reconcile(ctx); h.tracksAny() {
			tick = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-h.wake:
		case <-tick:
		}
	}
}

// adoptStoredPods finds the pods that were annotated while the rewrite was off. A running kubelet does not list them
// again.
func (h *Holder) adoptStoredPods() {
	list, _ := workload.PodList(h.options.Cache, h.options.NodeName())
	// A list that cannot be read is fetched again, and so passes through the rewrite.
	_, _ = h.options.Cache.Scan(list.Key, func(meta wire.Meta, item wire.Item) {
		pod := &corev1.Pod{}
		if !mayBeAnnotated(item) || scheme.Decode(item, pod) != nil {
			return
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.pods[meta.Key()] == nil {
			h.observe(pod)
		}
	})
}

// forgetGonePods goes by the stored list, since a pod that is deleted between two watches is in no event.
func (h *Holder) forgetGonePods(list cache.Entry) {
	if list.Changed == h.listed || !h.tracksAny() {
		return
	}
	listed := sets.New[string]()
	rv, err := h.options.Cache.Scan(list.Key, func(meta wire.Meta, _ wire.Item) { listed.Insert(meta.Key()) })
	if err != nil {
		return
	}
	h.listed = list.Changed
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, pod := range h.pods {
		if !listed.Has(key) && rv >= pod.newest {
			h.forget(pod)
		} else if !listed.Has(key) {
			// It is newer than the list, which must be looked at again when it has caught up.
			h.listed = 0
		}
	}
}

// Refresh takes in what has changed in the cache.
func (h *Holder) Refresh() {
	h.working.Lock()
	defer h.working.Unlock()
	if list, found := workload.PodList(h.options.Cache, h.options.NodeName()); found {
		h.kubelet = list.Key.Identity
		h.forgetGonePods(list)
	}
	if h.kubelet != "" {
		h.refreshObjects()
	}
	h.publishDeletions()
}

func (h *Holder) reconcile(ctx context.Context) {
	h.Refresh()
	// A link can be dead for some seconds before that is noticed, so it has to prove itself first.
	if h.due() != nil && h.options.Ping(ctx) == nil {
		for _, key := range h.due() {
			h.release(key, "as "+Annotation+" allows")
		}
	}
	h.announce()
}

// due returns the keys of the pods whose updates may pass now.
func (h *Holder) due() (keys []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, pod := range h.pods {
		if h.isDue(pod) && h.updates(pod) != nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// isDue is called with h.mu held.
func (h *Holder) isDue(pod *trackedPod) bool {
	return !h.onlineSince.IsZero() && time.Since(h.onlineSince) >= stableAfter && pod.schedule().allows(time.Now())
}

// Release lets kubelet learn now of all that is held for a pod, and returns what that was. Later updates wait again.
func (h *Holder) Release(ctx context.Context, namespace, name string) ([]string, error) {
	key := wire.Meta{Namespace: namespace, Name: name}.Key()
	released := h.release(key, "by holdfast release")
	if released == nil {
		return nil, fmt.Errorf("no update is held for the pod %q on this node; holdfast status lists those that are", key)
	}
	h.options.Store.Sync(ctx)
	return released, nil
}

// release returns the updates that it has let go.
func (h *Holder) release(key, why string) (updates []string) {
	h.working.Lock()
	defer h.working.Unlock()
	h.mu.Lock()
	pod := h.pods[key]
	if pod != nil {
		updates = h.updates(pod)
	}
	if updates == nil {
		h.mu.Unlock()
		return nil
	}
	var deleted []request.Query
	for _, object := range h.deletedObjects(pod) {
		deleted = append(deleted, object.Query)
	}
	row := pod.podRow
	pod.Shown, pod.Since, pod.announced = pod.Latest, time.Time{}, ""
	h.save(pod)
	h.mu.Unlock()

	// The pod leaves its Services before kubelet stops it.
	h.publishDeletions()
	h.options.Released(string(row.UID))
	for _, query := range deleted {
		h.releaseObject(query, row.UID)
	}
	// An update that never had to wait is not worth an Event.
	if !row.Since.IsZero() {
		h.record(row, "UpdateReleased", fmt.Sprintf("Released %s, %s", listOf(updates), why))
	}
	return updates
}
