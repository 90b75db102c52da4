package check

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// startsWithin is how long a pod may be Pending and still count as starting. It allows for a pull over a thin link.
const startsWithin = 10 * time.Minute

// noteStarting remembers a new pod whose images, tokens and objects kubelet may still be fetching.
func (r *run) noteStarting(pod *corev1.Pod) {
	if pod.Status.Phase == corev1.PodPending && time.Since(pod.CreationTimestamp.Time).Abs() < startsWithin {
		r.Starting = append(r.Starting, subjectOf(pod))
	}
}

func subjectOf(pod *corev1.Pod) string { return "pod " + pod.Namespace + "/" + pod.Name }

// WithoutStartingPods leaves out the problems of pods that are starting, most of which pass by themselves.
func (r Report) WithoutStartingPods() Report {
	r.Problems = slices.DeleteFunc(slices.Clone(r.Problems), func(p Problem) bool {
		return slices.Contains(r.Starting, p.Subject)
	})
	r.Ready = r.Count(Error) == 0
	return r
}
