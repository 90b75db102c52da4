package hold

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// podState is all that upstream can change in a pod and that makes kubelet stop, restart or resize a container. Labels,
// annotations, tolerations and ephemeral containers do none of that, so they are never held. Its JSON is stored.
type podState struct {
	Deleting bool `json:"deleting,omitempty"`
	// Generation goes with the rest, since kubelet reports it as the one that it has acted on.
	Generation            int64                        `json:"generation,omitempty"`
	Containers            []containerState             `json:"containers"`
	Resources             *corev1.ResourceRequirements `json:"resources,omitempty"`
	ActiveDeadlineSeconds *int64                       `json:"activeDeadlineSeconds,omitempty"`
}

type containerState struct {
	Image     string                      `json:"image"`
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

// containersOf returns the init and regular containers. No update can add, remove or reorder those.
func containersOf(pod *corev1.Pod) (containers []*corev1.Container) {
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			containers = append(containers, &list[i])
		}
	}
	return containers
}

func stateOf(pod *corev1.Pod) podState {
	s := podState{
		Deleting: pod.DeletionTimestamp != nil, Generation: pod.Generation,
		Resources: pod.Spec.Resources, ActiveDeadlineSeconds: pod.Spec.ActiveDeadlineSeconds,
	}
	for _, container := range containersOf(pod) {
		s.Containers = append(s.Containers, containerState{container.Image, container.Resources})
	}
	return s
}

func (s podState) equal(other podState) bool { return equality.Semantic.DeepEqual(s, other) }

// updatesTo names what the later state changes. Once kubelet has begun to delete the pod, nothing is left to hold.
func (s podState) updatesTo(later podState) (updates []string) {
	add := func(differs bool, update string) {
		if differs && !s.Deleting {
			updates = append(updates, update)
		}
	}
	same := equality.Semantic.DeepEqual
	sameImage := func(a, b containerState) bool { return a.Image == b.Image }
	sameResources := func(a, b containerState) bool { return same(a.Resources, b.Resources) }
	add(later.Deleting, "its deletion")
	add(!slices.EqualFunc(s.Containers, later.Containers, sameImage), "a new image")
	resized := !slices.EqualFunc(s.Containers, later.Containers, sameResources) || !same(s.Resources, later.Resources)
	add(resized, "a resize")
	add(!same(s.ActiveDeadlineSeconds, later.ActiveDeadlineSeconds), "a new activeDeadlineSeconds")
	return updates
}

// restore puts the pod back into this state.
func (s podState) restore(pod *corev1.Pod) {
	containers := containersOf(pod)
	if len(containers) != len(s.Containers) || s.updatesTo(stateOf(pod)) == nil {
		return
	}
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds, pod.Generation = nil, nil, s.Generation
	pod.Spec.Resources, pod.Spec.ActiveDeadlineSeconds = s.Resources, s.ActiveDeadlineSeconds
	for i, container := range containers {
		container.Image, container.Resources = s.Containers[i].Image, s.Containers[i].Resources
	}
}
