//go:build node && install

package node_test

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientauthenticationv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// cloudPlugin stands in for a provider's, which needs its cloud. Like those, it takes its settings from kubelet's unit,
// and hangs when the cloud is away.
const cloudPlugin = `#!/bin/sh
[ -e /etc/cloud-is-away ] && exec sleep 600
exec cat "/etc/cloud-$CLOUD_PROFILE"
`

func TestInstallWithAnExecPlugin(t *testing.T) {
	t.Parallel()
	s := newStock(t)
	apiVersion := clientauthenticationv1.SchemeGroupVersion.String()
	both := s.node.Run(t, "cat", rig.KubeletCertificate)
	credential, err := json.Marshal(clientauthenticationv1.ExecCredential{
		TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: "ExecCredential"},
		Status:   &clientauthenticationv1.ExecCredentialStatus{ClientCertificateData: both, ClientKeyData: both},
	})
	rig.Must(t, err)
	s.node.WriteFile(t, "/etc/cloud-profile", credential)
	s.node.WriteFile(t, "/etc/cloud-plugin", []byte(cloudPlugin))
	s.node.WriteFile(t, "/usr/lib/systemd/system/kubelet.service.d/20-cloud.conf",
		[]byte("[Service]\nEnvironment=CLOUD_PROFILE=profile\n"))
	s.node.WriteFile(t, rig.KubeletKubeconfig, s.cluster.Kubeconfig(t, clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: apiVersion, Command: "/etc/cloud-plugin", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}}))
	s.node.Run(t, "sh", "-ec", `chmod +x /etc/cloud-plugin
		sed -i 's/^rotateCertificates: true/rotateCertificates: false/' /var/lib/kubelet/config.yaml
		sed -i 's/--bootstrap-kubeconfig=[^ ]* //' /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf
		systemctl daemon-reload; systemctl stop kubelet; rm /var/lib/kubelet/pki/kubelet-client-*; systemctl start kubelet`)
	s.requireFollowing(t)

	s.node.InstallProgram(t, "holdfast", rig.HoldfastProgram(t))
	withProfile := func(command string) string {
		return s.node.Run(t, "env", "CLOUD_PROFILE=profile", "holdfast", command)
	}
	rig.Must(t, expectWithin(withProfile("install"), "Holdfast is installed.", nil))
	s.requireFollowing(t)
	s.node.Run(t, "touch", "/etc/cloud-is-away")
	s.survivesOfflineReboot(t, installedProgram)

	s.node.Run(t, "rm", "/etc/cloud-is-away")
	s.node.Mend(t)
	s.requireFollowing(t)
	rig.Must(t, expectWithin(withProfile("uninstall"), "Holdfast is uninstalled.", nil))
	s.requireFollowing(t)
}
