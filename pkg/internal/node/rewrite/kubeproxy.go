package rewrite

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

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
