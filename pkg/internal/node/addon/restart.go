package addon

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/cri"
)

// Restart restarts the containers of one add-on among the node's pods. It leaves the pod itself alone: a replacement
// might be scheduled on another node, or never made. An empty endpoint means the runtime's usual one.
func Restart(ctx context.Context, endpoint string, pods []*corev1.Pod, namespace, name string) error {
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Namespace == namespace && pod.Name == name && RoleOf(pod) != ""
	})
	if i < 0 {
		return errors.New("it is no add-on of this node")
	}
	runtime := cri.New(cmp.Or(endpoint, cri.Endpoint(pods)))
	defer runtime.Close()
	stopped, err := runtime.StopContainers(ctx, pods[i])
	if err != nil || len(stopped) == 0 || len(pods[i].Spec.InitContainers) == 0 {
		return err
	}
	// Init containers run again only in a new sandbox.
	return runtime.StopSandbox(ctx, pods[i].UID)
}
