package check

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/hold"
)

// Holds is the part of hold.Holder that a check reads.
type Holds interface {
	IsOff() bool
	Show(*corev1.Pod)
	Retained(request.Query) (wire.Object, context.Context, bool)
}

// showHeld changes upstream's pods into those that kubelet would start.
func (r *run) showHeld(pods []*corev1.Pod) {
	if r.Holds == nil {
		return
	}
	r.heldDeletions = map[types.UID]time.Time{}
	for _, pod := range pods {
		deletion := pod.DeletionTimestamp
		if r.Holds.Show(pod); deletion != nil && pod.DeletionTimestamp == nil {
			r.heldDeletions[pod.UID] = deletion.Time
		}
	}
}

// isRetained reports whether kubelet would be given a copy of an object that upstream has deleted.
func (r *run) isRetained(query request.Query) (found bool) {
	if r.Holds != nil {
		_, _, found = r.Holds.Retained(query)
	}
	return found
}

func (p podCheck) checkHold() {
	value, annotated := p.pod.Annotations[hold.Annotation]
	if !annotated {
		return
	}
	warn := func(message, remedy string) { p.addForPod(Warning, HoldUpdates, p.pod, message, remedy) }
	deletion, isHeld := p.heldDeletions[p.pod.UID]
	switch _, err := hold.ParseSchedule(value); {
	case err != nil:
		warn(fmt.Sprintf("its annotation %s: %.80q holds nothing: %v", hold.Annotation, value, err),
			"correct the annotation, in the pod and in its template")
	case p.Holds == nil || p.Holds.IsOff():
		warn("its annotation "+hold.Annotation+" holds nothing, since the rewrite hold-updates is off",
			"add hold-updates to --rewrites")
	case isHeld && len(p.starts.Pods[p.pod.UID].Requests) > 0:
		warn(fmt.Sprintf("its deletion is held, and it calls the API server, which rejects its tokens from %s on",
			deletion.Add(time.Minute).Format(time.RFC3339)),
			"holdfast release "+p.pod.Namespace+"/"+p.pod.Name+", while online")
	}
}
