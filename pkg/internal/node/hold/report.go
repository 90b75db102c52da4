package hold

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// repeatEvery is well within the hour for which the API server keeps an Event.
const repeatEvery = 30 * time.Minute

// updates names what is held for the pod. The caller holds h.mu.
func (h *Holder) updates(pod *trackedPod) []string {
	updates := pod.Shown.updatesTo(pod.Latest)
	for _, object := range h.deletedObjects(pod) {
		updates = append(updates, "the deletion of "+kinds[object.Query.Resource]+" "+object.Query.Name)
	}
	return updates
}

func listOf(updates []string) string { return strings.Join(updates, " and ") }

// Held describes the pods whose updates are waiting, by name.
func (h *Holder) Held() (held []status.HeldPod) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(h.pods)) {
		pod := h.pods[key]
		if updates := h.updates(pod); updates != nil {
			until := pod.schedule().describe(key)
			held = append(held, status.HeldPod{Pod: key, Updates: updates, Until: until, Since: pod.Since})
		}
	}
	return held
}

// announce notes when each pod began to wait, and keeps an Event on it for as long as it does.
func (h *Holder) announce() {
	var pods []trackedPod
	h.mu.Lock()
	for key, pod := range h.pods {
		updates := h.updates(pod)
		switch {
		case updates != nil && pod.Since.IsZero() && !h.isDue(pod):
			pod.Since = time.Now()
			h.save(pod)
		case updates == nil && !pod.Since.IsZero():
			// Upstream has taken the update back.
			pod.Since, pod.announced = time.Time{}, ""
			h.save(pod)
		}
		if pod.Since.IsZero() {
			continue
		}
		message := fmt.Sprintf("Holding %s until %s", listOf(updates), pod.schedule().describe(key))
		if message != pod.announced || !h.onlineSince.IsZero() && time.Since(pod.announcedAt) > repeatEvery {
			pod.announced, pod.announcedAt = message, time.Now()
			pods = append(pods, *pod)
		}
	}
	h.mu.Unlock()
	for _, pod := range pods {
		h.record(pod.podRow, "UpdateHeld", pod.announced+" ("+Annotation+")")
	}
}

func (h *Holder) record(pod podRow, reason, message string) {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	h.options.Record(about, reason, message)
}
