package podaccess

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
)

// Scope says which pods are given Holdfast's address in place of the API server's.
type Scope string

// The scopes.
const (
	// None is the scope while pod access is off.
	None Scope = ""
	// System leaves out the applications, whose egress NetworkPolicies often allow the API server's address and no
	// other. Such policies do not apply to pods on the host's network.
	System Scope = "system"
	All    Scope = "all"
)

// HostVariable is where a client with in-cluster settings looks for the API server.
const HostVariable = "KUBERNETES_SERVICE_HOST"

// Includes reports whether the pod's new containers are pointed at Holdfast, unless they set HostVariable themselves.
func (s Scope) Includes(pod *corev1.Pod) bool {
	// kubelet runs a static pod from its file, and not from the mirror that Holdfast could change.
	isSystem := !addon.IsStatic(pod) && (pod.Spec.HostNetwork || pod.Namespace == metav1.NamespaceSystem)
	return s == All || s == System && isSystem
}

// SetsHost reports whether the container's own settings name an API server.
func SetsHost(container corev1.Container) bool {
	return slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == HostVariable })
}
