package rewrite

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
)

// PodEndpoint is where pods find Holdfast, and the CA that they must trust there.
type PodEndpoint struct {
	Address netip.AddrPort
	CA      []byte
}

// PodAccessRules point new containers' in-cluster clients at Holdfast. kubelet gives every container the address of the
// kubernetes Service, so a rewrite of that Service reaches all pods. To reach only the system pods, each of those is
// rewritten instead. The Service's endpoints are left alone, because running pods do not reload their CA.
func PodAccessRules(endpoint func() PodEndpoint) []Rule {
	const key = "ca.crt"
	return []Rule{{
		Name: KubernetesService, Resource: request.Core("services"), Kind: "Service", KubeletOnly: true,
		Namespace: metav1.NamespaceDefault, Object: "kubernetes",
		Edit: Editing(func(s *corev1.Service) { moveService(s, endpoint().Address) }),
	}, {
		// kubelet compares pods by their contents, and its status updates need their true versions.
		Name: SystemPods, Resource: request.Core("pods"), Kind: "Pod", KubeletOnly: true, KeepsVersion: true,
		Edit: Editing(func(pod *corev1.Pod) {
			if podaccess.System.Includes(pod) {
				setEnvironment(pod, endpoint().Address)
			}
		}),
	}, {
		Name: RootCA, Resource: request.Core("configmaps"), Kind: "ConfigMap", KubeletOnly: true, Object: "kube-root-ca.crt",
		Edit: Editing(func(m *corev1.ConfigMap) {
			if bundle := m.Data[key]; bundle != "" {
				m.Data[key] = strings.TrimRight(bundle, "\n") + "\n" + string(endpoint().CA)
			}
		}),
	}}
}

func moveService(s *corev1.Service, address netip.AddrPort) {
	family := corev1.IPv4Protocol
	if address.Addr().Is6() {
		family = corev1.IPv6Protocol
	}
	s.Spec.ClusterIP = address.Addr().String()
	s.Spec.ClusterIPs, s.Spec.IPFamilies = []string{s.Spec.ClusterIP}, []corev1.IPFamily{family}
	if len(s.Spec.Ports) > 0 {
		s.Spec.Ports[0].Port = int32(address.Port())
	}
}

func setEnvironment(pod *corev1.Pod, address netip.AddrPort) {
	host, port := address.Addr().String(), strconv.Itoa(int(address.Port()))
	// Scripts pair the host with any one of kubelet's variables for the port.
	variables := []corev1.EnvVar{
		{Name: podaccess.HostVariable, Value: host},
		{Name: "KUBERNETES_SERVICE_PORT", Value: port},
		{Name: "KUBERNETES_SERVICE_PORT_HTTPS", Value: port},
		{Name: "KUBERNETES_PORT_443_TCP_ADDR", Value: host},
		{Name: "KUBERNETES_PORT_443_TCP_PORT", Value: port},
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, container := range containers {
			if !podaccess.SetsHost(container) {
				// They go first, so that the container's own variables can refer to them.
				containers[i].Env = slices.Concat(variables, container.Env)
			}
		}
	}
}
