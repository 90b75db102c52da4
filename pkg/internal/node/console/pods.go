package console

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/cri"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

// maxStatuses is far above the pods of one node. Only those that were forced away during an outage are left behind.
const maxStatuses = 1024

// statuses holds, encoded, each pod status that kubelet has reported and upstream has not taken. They need no disk,
// since kubelet repeats them every ten seconds.
type statuses struct {
	mu    sync.Mutex
	byUID map[types.UID][]byte
}

// Reported takes a pod with the status that kubelet has just sent for it, and whether upstream has taken that.
func (c *Console) Reported(pod *corev1.Pod, accepted bool) {
	s := &c.statuses
	s.mu.Lock()
	defer s.mu.Unlock()
	if accepted {
		delete(s.byUID, pod.UID)
		return
	}
	if s.byUID == nil || len(s.byUID) >= maxStatuses {
		s.byUID = map[types.UID][]byte{}
	}
	s.byUID[pod.UID], _ = pod.Status.Marshal() // A status always encodes.
}

func (s *statuses) show(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var status corev1.PodStatus
	if encoded, found := s.byUID[pod.UID]; found && status.Unmarshal(encoded) == nil {
		pod.Status = status
	}
}

// localPod is a pod of this node as the console shows it, with a client of its runtime. It must be closed.
type localPod struct {
	*corev1.Pod
	runtime *cri.Client
}

func (c *Console) localPod(namespace, name string) (localPod, error) {
	pod, key := &corev1.Pod{}, wire.Meta{Namespace: namespace, Name: name}.Key()
	s, err := c.snapshot(request.Query{Resource: workload.Pods, Namespace: namespace, Name: name})
	if item, found := s.objects[key]; err == nil && found {
		err = scheme.Decode(item, pod)
	}
	endpoint := cmp.Or(c.options.RuntimeEndpoint, cri.Endpoint([]*corev1.Pod{pod}))
	switch {
	case err != nil:
		return localPod{}, fmt.Errorf("the pod %q cannot be looked up: %w", key, err)
	case pod.Name == "" || pod.Spec.NodeName != c.options.NodeName():
		return localPod{}, apierrors.NewBadRequest(fmt.Sprintf("this node has no pod %q", key))
	case endpoint == "":
		return localPod{}, apierrors.NewBadRequest(fmt.Sprintf("the pod %q has no container yet; describe says why", key))
	}
	return localPod{pod, cri.New(endpoint)}, nil
}

func (p localPod) close() { p.runtime.Close() }

func (p localPod) reference() corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID}
}

func (p localPod) runtimeUID() types.UID { return cri.RuntimeUID(p.Pod) }

func (p localPod) containerStatuses() []corev1.ContainerStatus {
	return slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses, p.Status.EphemeralContainerStatuses)
}

// container returns the status of the container with that name, or with no name that of the only one.
func (p localPod) container(name string) (corev1.ContainerStatus, error) {
	if name == "" && len(p.Spec.Containers) == 1 {
		name = p.Spec.Containers[0].Name
	}
	var names []string
	for _, status := range p.containerStatuses() {
		if status.Name == name {
			return status, nil
		}
		names = append(names, status.Name)
	}
	return corev1.ContainerStatus{}, apierrors.NewBadRequest(
		fmt.Sprintf("kubelet has reported no container %q of the pod %s; name one of %v", name, p.Name, names))
}
