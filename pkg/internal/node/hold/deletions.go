package hold

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"
)

// deletions says which pods kubelet keeps running, whatever upstream's endpoints say of them.
type deletions struct {
	// isHeld has each pod whose deletion kubelet would not be told of at once, with true if upstream is deleting it.
	isHeld  map[types.UID]bool
	anyHeld bool
}

// currentDeletions is called with h.mu held.
func (h *Holder) currentDeletions() deletions {
	d := deletions{isHeld: map[types.UID]bool{}}
	for _, pod := range h.pods {
		if !pod.Shown.Deleting {
			d.isHeld[pod.UID], d.anyHeld = pod.Latest.Deleting, d.anyHeld || pod.Latest.Deleting
		}
	}
	return d
}

// publishDeletions is called with h.working held.
func (h *Holder) publishDeletions() {
	h.mu.Lock()
	next := h.currentDeletions()
	h.mu.Unlock()
	if previous := h.deletions.Swap(&next); !maps.Equal(previous.isHeld, next.isHeld) {
		h.options.DeletionsChanged()
	}
}

// Postpones reports whether the pod keeps running although upstream may be deleting it. That may be so before Holdfast
// has heard of the deletion, since a short-lived link can bring the news in an EndpointSlice alone.
func (h *Holder) Postpones(uid types.UID) bool {
	_, postponed := h.deletions.Load().isHeld[uid]
	return postponed
}

// HoldsDeletion reports whether upstream is known to be deleting a pod that keeps running.
func (h *Holder) HoldsDeletion(uid types.UID) bool { return h.deletions.Load().isHeld[uid] }

// HoldsAnyDeletion reports whether HoldsDeletion is true of any pod.
func (h *Holder) HoldsAnyDeletion() bool { return h.deletions.Load().anyHeld }
