package rewrite

import (
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/pkg/internal/request"
)

// The names that --rewrites takes.
const (
	LocalEndpoints    = "local-endpoints"
	KubeProxyConfig   = "kube-proxy-config"
	KubernetesService = "kubernetes-service"
	RootCA            = "root-ca"
)

// Names lists them all.
var Names = []string{LocalEndpoints, KubeProxyConfig, KubernetesService, RootCA}

// KubeProxyRule points this node's kube-proxy at Holdfast, in the ConfigMap that kubeadm shares among all nodes.
func KubeProxyRule(server string, ca []byte) Rule {
	const key = "kubeconfig.conf"
	return Rule{
		Name: KubeProxyConfig, Resource: request.Core("configmaps"), Kind: "ConfigMap", KubeletOnly: true,
		Namespace: metav1.NamespaceSystem, Object: "kube-proxy",
		Edit: Editing(func(m *corev1.ConfigMap) {
			config, err := clientcmd.Load([]byte(m.Data[key]))
			if err != nil || len(config.Clusters) == 0 {
				return
			}
			for name := range config.Clusters {
				config.Clusters[name] = &api.Cluster{Server: server, CertificateAuthorityData: ca}
			}
			if text, err := clientcmd.Write(*config); err == nil {
				m.Data[key] = string(text)
			}
		}),
	}
}

// PodAccessRules lead new containers' in-cluster settings to Holdfast. The
// Service's endpoints are left alone: running pods do not reload their CA.
func PodAccessRules(address netip.AddrPort, ca []byte) []Rule {
	const key = "ca.crt"
	return []Rule{{
		Name: KubernetesService, Resource: request.Core("services"), Kind: "Service", KubeletOnly: true,
		Namespace: metav1.NamespaceDefault, Object: "kubernetes",
		Edit: Editing(func(s *corev1.Service) {
			s.Spec.ClusterIP = address.Addr().String()
			s.Spec.ClusterIPs, s.Spec.IPFamilies = []string{s.Spec.ClusterIP}, []corev1.IPFamily{corev1.IPv4Protocol}
			if len(s.Spec.Ports) > 0 {
				s.Spec.Ports[0].Port = int32(address.Port())
			}
		}),
	}, {
		Name: RootCA, Resource: request.Core("configmaps"), Kind: "ConfigMap", KubeletOnly: true, Object: "kube-root-ca.crt",
		Edit: Editing(func(m *corev1.ConfigMap) {
			if bundle := m.Data[key]; bundle != "" {
				m.Data[key] = strings.TrimRight(bundle, "\n") + "\n" + string(ca)
			}
		}),
	}}
}
