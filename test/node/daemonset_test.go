//go:build node && install

package node_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// The overlay that docs/install.md has its reader write.
const overlay = `resources: [../daemonset]
images:
  - {name: holdfast, newName: localhost/holdfast, newTag: %s}
configMapGenerator:
  - {name: holdfast, namespace: kube-system, behavior: replace, files: [config.yaml]}
`

// TestInstallDaemonSet takes one node through the life of deploy/daemonset, with images from the Dockerfile.
func TestInstallDaemonSet(t *testing.T) {
	s := newStockWithImages(t, "v1", "v2")
	s.undisturbed(t, func() {
		s.deploy(t, "v1", "")
		s.label(t, "installed")
		s.awaitRollout(t, "holdfast", "v1")
	})
	s.podSurvivesOfflineReboot(t)

	// Nothing asks for this again, so only a cache that was kept can have it.
	const kept = "only-in-the-old-cache"
	s.node.Run(t, "kubectl", "--kubeconfig=/opt/holdfast/kubelet.conf", "get", "--raw", "/apis/storage.k8s.io/v1/csidrivers?labelSelector="+kept)
	s.undisturbed(t, func() {
		s.deploy(t, "v2", "podAccess: true\n")
		s.awaitRollout(t, "holdfast", "v2")
	}, "kubelet", "kube-proxy")
	status, err := s.node.Get(t.Context(), rig.HoldfastAdminURL+"/v1/status")
	rig.Must(t, expectWithin(status, `"v2"`, err))
	rig.Must(t, expectWithin(s.node.Run(t, "ip", "address", "show", "lo"), "169.254.68.1", nil))
	rig.Must(t, expectWithin(s.node.Run(t, installedProgram, "cache", "list"), kept, nil))
	s.survivesOfflineReboot(t, installedProgram)
	s.node.Mend(t)
	s.requireFollowing(t)

	s.undisturbed(t, func() {
		s.label(t, "removed")
		s.awaitRollout(t, "holdfast-uninstall", "v2")
	})
	s.requireStraight(t)

	// The manual's move to Helm. The chart's DaemonSet must adopt the old pod, and then replace it.
	s.placeChart(t)
	s.cluster.Kubectl(t, "--namespace=kube-system", "delete", "daemonset", "holdfast", "holdfast-uninstall", "--cascade=orphan")
	s.replacePod(t, "holdfast-uninstall", "install", "holdfast", chartArchive, "--set", "image.repository=localhost/holdfast")
	s.awaitRollout(t, "holdfast-uninstall", "v1")
}

func newStockWithImages(t *testing.T, versions ...string) *stock {
	images := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "./image.sh", append([]string{images}, versions...)...).CombinedOutput(); err != nil {
		t.Fatalf("build the images: %v\n%s", err, out)
	}
	s := newStock(t)
	for _, version := range versions {
		archive, err := os.ReadFile(filepath.Join(images, version+".tar"))
		rig.Must(t, err)
		s.node.ImportArchive(t, archive)
	}
	return s
}

func (s *stock) deploy(t *testing.T, version, settings string) {
	t.Helper()
	dir := t.TempDir()
	rig.Must(t, os.CopyFS(filepath.Join(dir, "daemonset"), os.DirFS("../../deploy/daemonset")))
	site := filepath.Join(dir, "site")
	rig.Must(t, os.Mkdir(site, 0o755))
	rig.Must(t, os.WriteFile(filepath.Join(site, "kustomization.yaml"), fmt.Appendf(nil, overlay, version), 0o644))
	rig.Must(t, os.WriteFile(filepath.Join(site, "config.yaml"), []byte("apiVersion: holdfast.io/v1alpha1\n"+settings), 0o644))
	manifests, err := exec.CommandContext(t.Context(), rig.Program(t, "kubectl"), "kustomize", site).CombinedOutput()
	if err != nil {
		t.Fatalf("kustomize: %v\n%s", err, manifests)
	}
	s.cluster.Apply(t, string(manifests))
}

// podSurvivesOfflineReboot reconnects the node afterwards.
func (s *stock) podSurvivesOfflineReboot(t *testing.T) {
	t.Helper()
	s.survivesOfflineReboot(t, installedProgram)
	rig.Eventually(t, patience, "the pod finds nothing to do offline", func(ctx context.Context) error {
		logs, err := s.node.Try(ctx, nil, "sh", "-c", "cat /var/log/pods/kube-system_holdfast-*/install/*.log")
		return expectWithin(logs, "installed already", err)
	})
	s.node.Mend(t)
	s.requireFollowing(t)
}

func (s *stock) label(t *testing.T, state string) {
	s.cluster.Run(t, "kubectl", "--kubeconfig", rig.AdminKubeconfig, "label", "--overwrite", "node", s.node.Name, "holdfast.io/state="+state)
}

// awaitRollout requires the DaemonSet's pod to have done its work at the first try.
func (s *stock) awaitRollout(t *testing.T, name, version string) {
	t.Helper()
	rig.Eventually(t, slowStep, name+" "+version+" is ready", func(ctx context.Context) error {
		pods, err := s.pods(ctx, "app.kubernetes.io/name="+name)
		if err != nil {
			return err
		}
		for _, pod := range pods {
			if !strings.HasSuffix(pod.Spec.Containers[0].Image, ":"+version) {
				continue
			}
			for _, init := range pod.Status.InitContainerStatuses {
				if init.RestartCount > 0 {
					t.Fatalf("%s failed: %+v", init.Name, init.LastTerminationState.Terminated)
				}
			}
			if isReady(&pod) {
				return nil
			}
			return fmt.Errorf("its status is %+v", pod.Status)
		}
		return fmt.Errorf("none of %d pods has that version", len(pods))
	})
}
