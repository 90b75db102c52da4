//go:build linux

package rig

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"os"
	"testing"
	"time"
)

// KubeadmUpgrade runs `kubeadm upgrade node`, to the version that is running. It
// needs Options.KubeProxyAddon. As on a real node, kubelet must then be restarted.
func (n *Node) KubeadmUpgrade(t testing.TB) string {
	t.Helper()
	c := n.cluster
	const config = "/etc/kubernetes/kubeadm-upload.yaml"
	c.WriteFile(t, config, append(c.ReadFile(t, kubeadmConfigFile), "---\n"+kubeletConfig+"cgroupDriver: cgroupfs\n"+n.options.KubeletConfig...))
	c.Run(t, "kubeadm", "init", "phase", "upload-config", "all", "--config", config, "--kubeconfig", AdminKubeconfig)
	n.WriteFile(t, "/var/lib/kubelet/instance-config.yaml",
		[]byte("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncontainerRuntimeEndpoint: unix://"+containerdSocket+"\n"))
	return n.Run(t, "kubeadm", "upgrade", "node", "--ignore-preflight-errors=SystemVerification")
}

// AgeCertificate gives kubelet a certificate so near its end that kubelet rotates it when it next starts.
func (n *Node) AgeCertificate(t testing.TB) {
	t.Helper()
	const aged = "kubelet-client-aged.pem"
	n.WriteFile(t, kubeletPKI+aged, sign(t, n.cluster.ca, &x509.Certificate{
		Subject:  pkix.Name{CommonName: "system:node:" + n.Name, Organization: []string{"system:nodes"}},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(time.Hour),
	}).bundle())
	aside := n.Path(KubeletCertificate + ".new")
	Must(t, os.Symlink(aged, aside))
	Must(t, os.Rename(aside, n.Path(KubeletCertificate)))
}
