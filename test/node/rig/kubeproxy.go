//go:build linux

package rig

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

// ProxyMode is how kube-proxy programs the kernel.
type ProxyMode string

// The modes that the rig supports.
const (
	IPTables ProxyMode = "iptables"
	NFTables ProxyMode = "nftables"
)

const (
	kubeProxyKubeconfig = "/etc/kubernetes/kube-proxy.conf"
	kubeadmConfigFile   = "/etc/kubernetes/kubeadm.yaml"
	kubeProxyLabel      = "rig.holdfast.io/kube-proxy"
)

// In both ways of running kube-proxy, the zeros keep it from tuning the host's connection tracking.
const (
	kubeProxyFlags = `--v=2 --oom-score-adj=0 --conntrack-max-per-core=0
		--conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0`

	kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %q}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
imageRepository: localhost
networking: {podSubnet: %q, serviceSubnet: %q}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: %s
oomScoreAdj: 0
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
`
)

// installKubeProxy has kubeadm itself create the DaemonSet and its ConfigMap.
func (c *Cluster) installKubeProxy(t testing.TB, mode ProxyMode) {
	t.Helper()
	version := strings.TrimSpace(c.Run(t, "kubeadm", "version", "--output=short"))
	c.WriteFile(t, kubeadmConfigFile, fmt.Appendf(nil, kubeadmConfig, c.IP, version, c.plan.podCIDR, c.plan.serviceCIDR, mode))
	c.Run(t, "kubeadm", "init", "phase", "addon", "kube-proxy", "--config", kubeadmConfigFile, "--kubeconfig", AdminKubeconfig)

	// The one change: keep it off nodes that run kube-proxy as a process.
	patch := `{"spec":{"template":{"spec":{"nodeSelector":{"` + kubeProxyLabel + `":"true"}}}}}`
	set, err := c.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Patch(t.Context(), "kube-proxy", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	Must(t, err)
	c.kubeProxyImage = set.Spec.Template.Spec.Containers[0].Image
}

func (n *Node) addKubeProxy(t testing.TB) {
	t.Helper()
	c := n.cluster
	if n.options.KubeProxyDaemonSet {
		if c.kubeProxyImage == "" {
			t.Fatal("NodeOptions.KubeProxyDaemonSet needs Options.KubeProxyAddon")
		}
		img, err := image.KubeProxy(c.kubeProxyImage, Program(t, string(KubeProxy)))
		Must(t, err)
		n.options.Images = append([]image.Image{img}, n.options.Images...)
		return
	}
	token := c.Token(t, "kube-proxy", "system:node-proxier")
	n.WriteFile(t, kubeProxyKubeconfig, c.TokenKubeconfig(t, token))
	command := fmt.Sprintf("%s %s --cluster-cidr=%s --kubeconfig=%s --proxy-mode=%s",
		n.program(t, KubeProxy), kubeProxyFlags, c.plan.podCIDR, n.route(kubeProxyKubeconfig), cmp.Or(n.options.ProxyMode, IPTables))
	n.addService(KubeProxy, command, n.options.KubeProxyArgs, provisionedFile)
}

// ProxyRules returns the node's netfilter rules, whichever mode made them.
func (n *Node) ProxyRules(ctx context.Context) (string, error) {
	return n.Try(ctx, nil, "sh", "-c", "iptables-save && nft list ruleset")
}
