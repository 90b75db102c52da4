//go:build node && install

package node_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// TestInstallWithoutHelp covers the ways out and in for when the usual one is closed, as docs/install.md gives them.
func TestInstallWithoutHelp(t *testing.T) {
	manual, err := os.ReadFile("../../docs/install.md")
	rig.Must(t, err)
	_, section, _ := strings.Cut(strings.ReplaceAll(string(manual), "sudo ", ""), "\n## By hand\n")
	scripts := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1)
	if len(scripts) != 2 {
		t.Fatalf("the manual has %d scripts under By hand, want one to install and one to undo", len(scripts))
	}
	s := newStock(t)
	s.node.InstallProgram(t, "holdfast", rig.HoldfastProgram(t))
	s.node.Run(t, "mv", "/usr/local/bin/holdfast", "/usr/bin/holdfast")

	s.says(t, "Holdfast is installed.", "install")
	s.node.Cut(t)
	s.says(t, "Holdfast is uninstalled.", "uninstall", "--force", "--timeout=5s")
	s.node.Mend(t)
	s.deleteKubeProxy(t)
	s.requireStraight(t)

	s.says(t, "Holdfast is installed.", "install")
	// Empty folders do not matter to the reader, but do to the comparison.
	s.node.Run(t, "sh", "-ec", scripts[1][1]+"rmdir /etc/systemd/system/kubelet.service.d; mkdir -p /etc/systemd/system/multi-user.target.wants")
	s.deleteKubeProxy(t)
	s.requireStraight(t)

	unit, err := os.ReadFile("../../deploy/systemd/holdfast.service")
	rig.Must(t, err)
	s.node.WriteFile(t, "/var/clone/deploy/systemd/holdfast.service", unit)
	s.node.Run(t, "sh", "-ec", "cd /var/clone\n"+scripts[0][1]+`
		echo KUBELET_EXTRA_ARGS=--kubeconfig=/etc/kubernetes/kubelet-holdfast.conf >/etc/default/kubelet
		systemctl restart kubelet`)
	s.deleteKubeProxy(t)
	s.survivesOfflineReboot(t, "holdfast")
}

func (s *stock) deleteKubeProxy(t *testing.T) {
	const selector = "k8s-app=kube-proxy"
	old := s.container(t, selector)
	rig.Must(t, s.cluster.Client.CoreV1().Pods(metav1.NamespaceSystem).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: selector}))
	rig.Eventually(t, patience, "kube-proxy is replaced", func(context.Context) error {
		if s.container(t, selector) == old {
			return errors.New("the old one runs")
		}
		return nil
	})
}
