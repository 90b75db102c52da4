//go:build linux

package rig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig/image"
	"github.com/holdfast-edge/holdfast/test/node/rig/machine"
)

// NodeOptions describe a node. The zero value is a kubeadm node that talks
// straight to the API server. Arguments come after the rig's own, and so win.
type NodeOptions struct {
	// Holdfast runs holdfast, with kubelet and a plain kube-proxy pointed at it.
	Holdfast     bool
	HoldfastArgs []string

	// Bootstrap starts kubelet with a bootstrap token and no certificate.
	Bootstrap   bool
	KubeletArgs []string
	// KubeletConfig is YAML, appended to kubelet's configuration file.
	KubeletConfig string

	// KubeProxyDaemonSet leaves kube-proxy to Options.KubeProxyAddon. Otherwise it is
	// a plain process with a token, in ProxyMode (iptables unless set).
	KubeProxyDaemonSet bool
	KubeProxyArgs      []string
	ProxyMode          ProxyMode

	// Kubelite runs kubelet and a plain kube-proxy under the name kubelite, as MicroK8s does.
	Kubelite bool

	// NetworkAgent leaves the node with no pod network until something writes a CNI configuration into AgentCNIDir,
	// which a reboot empties. PodSubnet gives the addresses to use.
	NetworkAgent bool

	// Systemd makes systemd PID 1, with each component a unit. It needs machine.SystemdAvailable.
	Systemd bool
	// Units names the services, besides holdfast, that the test will install and start.
	Units []string
	// Images are imported before kubelet first starts. Busybox always is.
	Images []image.Image
}

// Node is a host with containerd, kubelet and kube-proxy.
type Node struct {
	*Host
	// BootedAt is when the power last came on.
	BootedAt time.Time

	cluster *Cluster
	options NodeOptions
	index   int
}

// provisionedFile holds back kubelet and kube-proxy on the first boot, until
// their images and kubeconfigs are there.
const provisionedFile = "/var/lib/provisioned"

// AddNode boots a new node and waits until it is Ready, unless that takes a network agent. It lasts until the test ends.
func (c *Cluster) AddNode(t testing.TB, name string, options NodeOptions) *Node {
	t.Helper()
	index := int(c.nodes.Add(1))
	if index > maxNodes {
		t.Fatalf("the LAN has room for %d nodes", maxNodes)
	}
	n := &Node{
		Host:    newHost(t, name, c.plan.nodeIP(index), string(Kubelet), string(KubeProxy), "kubectl", "kubeadm"),
		cluster: c, options: options, index: index,
	}
	if options.Systemd && !machine.SystemdAvailable() {
		t.Fatal("NodeOptions.Systemd needs a host with cgroup v1 controllers")
	}
	n.spec.Systemd, n.spec.Units = options.Systemd, append([]string{string(Holdfast)}, options.Units...)
	if options.Systemd {
		Must(t, os.MkdirAll(n.Path("/etc/systemd/system/multi-user.target.wants"), 0o755))
	}
	n.addContainerd(t)
	if options.Holdfast {
		n.addHoldfast(t)
	}
	n.addKubelet(t)
	n.addKubeProxy(t)
	n.Boot(t)

	for _, img := range append([]image.Image{image.Busybox()}, n.options.Images...) {
		n.Import(t, img)
	}
	if options.Holdfast {
		n.pointClientsAtHoldfast(t)
	}
	n.WriteFile(t, provisionedFile, nil)
	if !options.NetworkAgent {
		n.AwaitReady(t, corev1.ConditionTrue)
	}
	return n
}

// program returns the command that starts a component. Its name is also the component's user agent.
func (n *Node) program(t testing.TB, component Component) string {
	t.Helper()
	if !n.options.Kubelite {
		return string(component)
	}
	link := "/var/lib/kubelite/" + string(component) + "/kubelite"
	Must(t, os.MkdirAll(filepath.Dir(n.Path(link)), 0o755))
	Must(t, os.Symlink("/usr/bin/"+string(component), n.Path(link)))
	return link
}

// Boot powers the node on and returns as its components start.
func (n *Node) Boot(t testing.TB) {
	t.Helper()
	n.BootedAt = time.Now()
	n.boot(t, func() { n.wire(t) })
}

// AwaitReady waits until the control plane gives the node's Ready condition that status.
func (n *Node) AwaitReady(t testing.TB, want corev1.ConditionStatus) {
	t.Helper()
	Eventually(t, patience, fmt.Sprintf("%s has Ready=%s", n.Name, want), func(ctx context.Context) error {
		node, err := n.cluster.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == want {
				return nil
			}
		}
		return fmt.Errorf("its conditions are %v", node.Status.Conditions)
	})
}
