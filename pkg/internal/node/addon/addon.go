// Package addon recognizes, by their specs, the pods that a node's other pods depend on, and restarts their
// containers. It never reads the cache or calls the API server.
package addon

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Role is what a pod does for the node. Applications have none.
type Role string

// The roles.
const (
	NetworkAgent  Role = "network agent"
	StorageDriver Role = "storage driver"
	ClusterDNS    Role = "cluster DNS"
	// Other is any other pod of kube-system, or of a DaemonSet on the host's network.
	Other Role = "add-on"
)

// IsCritical reports whether other pods fail without one that has this role.
func (r Role) IsCritical() bool { return r != "" && r != Other }

// IsStatic reports whether the pod is the mirror of a static pod, which kubelet runs from a file on the node.
func IsStatic(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}

// RoleOf gives no role to kube-proxy, which has a kubeconfig of its own, nor to a static pod, which has no token.
func RoleOf(pod *corev1.Pod) Role {
	owner := metav1.GetControllerOf(pod)
	switch {
	case IsStatic(pod), pod.Labels["k8s-app"] == "kube-proxy", pod.Spec.RestartPolicy != corev1.RestartPolicyAlways:
		return ""
	case mounts(pod, "plugins_registry"):
		return StorageDriver
	case installsNetwork(pod), pod.Spec.HostNetwork && managesNetwork(pod):
		return NetworkAgent
	case isDNS(pod):
		return ClusterDNS
	case pod.Namespace == metav1.NamespaceSystem, pod.Spec.HostNetwork && owner != nil && owner.Kind == "DaemonSet":
		return Other
	}
	return ""
}

// NeedsAPI reports whether the add-on cannot work without the API. Many others, such as most CSI node plugins,
// never call it.
func NeedsAPI(pod *corev1.Pod) bool { return installsNetwork(pod) && HasToken(pod) || isDNS(pod) }

// HasToken reports whether the pod mounts a service account token, which in-cluster settings need.
func HasToken(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool {
			return s.ServiceAccountToken != nil
		})
	})
}

func installsNetwork(pod *corev1.Pod) bool { return mounts(pod, "cni", "net.d", "flannel") }

func managesNetwork(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return c.SecurityContext != nil && c.SecurityContext.Capabilities != nil &&
			slices.Contains(c.SecurityContext.Capabilities.Add, "NET_ADMIN")
	})
}

func isDNS(pod *corev1.Pod) bool {
	isCoreDNS := func(c corev1.Container) bool { return strings.Contains(c.Image, "coredns") }
	return pod.Labels["k8s-app"] == "kube-dns" || HasToken(pod) && slices.ContainsFunc(pod.Spec.Containers, isCoreDNS)
}

// mounts reports whether the pod mounts a path of the host that has one of the folders in it.
func mounts(pod *corev1.Pod, folders ...string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && slices.ContainsFunc(strings.Split(v.HostPath.Path, "/"), func(part string) bool {
			return slices.Contains(folders, part)
		})
	})
}
