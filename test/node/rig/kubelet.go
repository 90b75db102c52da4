//go:build linux

package rig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Files of a node, where kubeadm puts them.
const (
	// KubeletKubeconfig names the API server, and KubeletCertificate as its credential.
	KubeletKubeconfig  = "/etc/kubernetes/kubelet.conf"
	KubeletCertificate = kubeletPKI + "kubelet-client-current.pem"
	StaticPodDir       = "/etc/kubernetes/manifests"

	kubeletPKI          = "/var/lib/kubelet/pki/"
	kubeletConfigFile   = "/var/lib/kubelet/config.yaml"
	bootstrapKubeconfig = "/etc/kubernetes/bootstrap-kubelet.conf"
)

const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://` + containerdSocket + `
staticPodPath: ` + StaticPodDir + `
rotateCertificates: true
authentication:
  x509:
    clientCAFile: ` + caFile + `
# The cgroups, memory, disk and resolver are the host's: leave them alone.
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
oomScoreAdj: 0
failSwapOn: false
failCgroupV1: false
evictionHard:
  memory.available: 1Mi
imageGCHighThresholdPercent: 100
resolvConf: ""
`

func (n *Node) addKubelet(t testing.TB) {
	t.Helper()
	c := n.cluster
	n.WriteFile(t, caFile, c.ca.certPEM)
	n.WriteFile(t, kubeletConfigFile, []byte(kubeletConfig+n.options.KubeletConfig))
	Must(t, os.MkdirAll(n.Path(StaticPodDir), 0o755))
	n.WriteFile(t, KubeletKubeconfig, c.Kubeconfig(t, clientcmdapi.AuthInfo{ClientCertificate: KubeletCertificate, ClientKey: KubeletCertificate}))
	if n.options.Bootstrap {
		n.WriteFile(t, bootstrapKubeconfig, c.TokenKubeconfig(t, c.bootstrapToken(t)))
	} else {
		// kubelet rotates by moving the link, and refuses to if it finds a plain file.
		const first = "kubelet-client-first.pem"
		n.WriteFile(t, kubeletPKI+first, c.ca.issue(t, "system:node:"+n.Name, "system:nodes").bundle())
		Must(t, os.Symlink(first, n.Path(KubeletCertificate)))
	}

	kubeconfigs := "--bootstrap-kubeconfig=" + n.route(bootstrapKubeconfig) + " --kubeconfig=" + n.route(KubeletKubeconfig)
	args := []string{"--node-ip=" + n.IP, "--v=2"}
	if n.options.KubeProxyDaemonSet {
		args = append(args, "--node-labels="+kubeProxyLabel+"=true")
	}
	args = append(args, n.options.KubeletArgs...)
	n.addService(Kubelet, n.program(t, Kubelet)+" --config="+kubeletConfigFile+" "+kubeconfigs, args, provisionedFile, containerdSocket)
	if n.options.Systemd {
		n.writeKubeadmDropIn(t, kubeconfigs, args)
	}
}

// writeKubeadmDropIn passes kubelet its arguments through the variables that
// kubeadm's packages use, which an installer may override.
func (n *Node) writeKubeadmDropIn(t testing.TB, kubeconfigs string, args []string) {
	t.Helper()
	const flagsFile = "/var/lib/kubelet/kubeadm-flags.env"
	n.WriteFile(t, flagsFile, []byte(`KUBELET_KUBEADM_ARGS="`+strings.Join(args, " ")+"\"\n"))
	n.WriteFile(t, "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", []byte(`[Service]
Environment="KUBELET_KUBECONFIG_ARGS=`+kubeconfigs+`"
Environment="KUBELET_CONFIG_ARGS=--config=`+kubeletConfigFile+`"
EnvironmentFile=-`+flagsFile+`
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
`))
}

// KubeletGet calls kubelet's own API on port 10250 from the node, with a bearer token.
func (n *Node) KubeletGet(ctx context.Context, path, token string) (string, error) {
	serving, err := os.ReadFile(n.Path(kubeletPKI + "kubelet.crt"))
	if err != nil {
		return "", err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(serving)
	return n.Do(ctx, Request{
		URL: "https://127.0.0.1:10250" + path, Token: token,
		TLS: &tls.Config{RootCAs: roots, ServerName: n.Name},
		// kubelet retries a failed review for a few seconds before it refuses.
		Timeout: 20 * time.Second,
	})
}
