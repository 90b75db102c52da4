package hold

import (
	"bytes"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

// Rule returns the rewrite. Pods keep their true versions, since kubelet compares them by their contents.
func (h *Holder) Rule() rewrite.Rule {
	return rewrite.Rule{
		Name: rewrite.HoldUpdates, Resource: workload.Pods, Kind: "Pod", KubeletOnly: true, KeepsVersion: true,
		Active: h.tracksAny, Selects: h.selects,
		Inputs: func(pod rewrite.Object) []string {
			if _, annotated := pod.GetAnnotations()[Annotation]; annotated {
				return []string{string(pod.GetUID())}
			}
			return nil
		},
		Edit: rewrite.Editing(func(pod *corev1.Pod) {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.observe(pod)
			h.restore(pod)
		}),
	}
}

func (h *Holder) tracksAny() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.pods) > 0
}

// mayBeAnnotated spares the decoding of most pods. Both encodings have an annotation's key as plain text.
func mayBeAnnotated(item wire.Item) bool { return bytes.Contains(item.Raw, []byte(Annotation)) }

func (h *Holder) selects(meta wire.Meta, item wire.Item) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.pods[meta.Key()] != nil || mayBeAnnotated(item)
}

// canHold is false for a forced deletion, which has no grace period, and for a pod that has nothing left to keep
// running.
func (h *Holder) canHold(pod *corev1.Pod) bool {
	_, err := ParseSchedule(pod.Annotations[Annotation])
	forced := pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return err == nil && !forced && !finished && !addon.IsStatic(pod) && pod.Spec.NodeName == h.options.NodeName()
}

// observe takes upstream's copy of a pod that kubelet is about to be sent. The caller holds h.mu.
func (h *Holder) observe(pod *corev1.Pod) {
	rv, _ := wire.ParseRV(pod.ResourceVersion)
	row := podRow{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	tracked := h.pods[row.key()]
	switch {
	case tracked != nil && rv < tracked.newest:
		return
	case !h.canHold(pod):
		if tracked != nil {
			h.forget(tracked)
		}
		return
	case tracked == nil || tracked.UID != pod.UID:
		row.Shown, row.Uses = stateOf(pod), workload.SecretsAndConfigMaps(pod)
		tracked = &trackedPod{podRow: row}
	}
	tracked.newest = rv
	latest, schedule := stateOf(pod), pod.Annotations[Annotation]
	if latest.equal(tracked.Latest) && schedule == tracked.Schedule {
		return
	}
	tracked.Latest, tracked.Schedule = latest, schedule
	if tracked.Shown.updatesTo(latest) == nil {
		tracked.Shown = latest
	}
	h.save(tracked)
}

// restore is called with h.mu held.
func (h *Holder) restore(pod *corev1.Pod) {
	tracked := h.pods[wire.Meta{Namespace: pod.Namespace, Name: pod.Name}.Key()]
	if tracked != nil && tracked.UID == pod.UID && h.canHold(pod) {
		tracked.Shown.restore(pod)
	}
}

// Show changes a copy of upstream's pod into the one that kubelet is shown.
func (h *Holder) Show(pod *corev1.Pod) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.restore(pod)
}
