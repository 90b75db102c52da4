//go:build node && install

package node_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/env"
	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// Where the control plane's host has helm and the packaged chart.
const (
	helmProgram  = "/opt/helm"
	chartArchive = "/opt/holdfast-1.0.0.tgz"
)

// TestInstallChart takes one node through the life of the packaged chart, and holds its pod's readiness to Holdfast's.
func TestInstallChart(t *testing.T) {
	s := newStockWithImages(t, "v1")
	s.placeChart(t)
	s.undisturbed(t, func() {
		s.helm(t, "install", "holdfast", chartArchive, "--set", "image.repository=localhost/holdfast")
		s.label(t, "installed")
		s.awaitRollout(t, "holdfast", "v1")
	})

	// Holdfast dies just after its pod has become ready, and takes kubelet's way of saying so along.
	s.node.Run(t, "systemctl", "stop", "holdfast")
	s.awaitReadiness(t, "Holdfast is stopped", false, func(ctx context.Context) {
		daemonSet, err := s.cluster.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, "holdfast", metav1.GetOptions{})
		if err == nil && daemonSet.Status.NumberAvailable > 0 {
			t.Fatalf("a rollout would have gone on to the next node: %+v", daemonSet.Status)
		}
	})
	s.node.Run(t, "systemctl", "start", "holdfast")
	s.awaitReadiness(t, "Holdfast is started", true, nil)
	// systemd restarts it within a second, so the node stays ready and only the probe can tell.
	s.node.Signal(t, rig.Holdfast, "KILL")
	s.awaitReadiness(t, "Holdfast has crashed once", false, nil)
	s.awaitReadiness(t, "Holdfast has stayed up", true, nil)

	s.podSurvivesOfflineReboot(t)

	const stateDir, adminListen = "/var/lib/elsewhere", "127.0.0.1:9267"
	s.undisturbed(t, func() {
		s.upgrade(t, "--set", "config.stateDir="+stateDir+",config.adminListen="+adminListen, "--set-file", "siteCA=/etc/kubernetes/pki/ca.crt")
		s.awaitRollout(t, "holdfast", "v1")
	})
	requireNewSettings := func() {
		t.Helper()
		page, err := s.node.Get(t.Context(), "http://"+adminListen+"/readyz")
		rig.Must(t, expect(page, "ok", err))
		rig.Must(t, expectWithin(s.node.Run(t, installedProgram, "cache", "list", "--state-dir", stateDir), "pods", nil))
		rig.Must(t, expect(s.node.Run(t, "cat", "/opt/holdfast/site-ca.crt")+"\n", s.cluster.Run(t, "cat", "/etc/kubernetes/pki/ca.crt"), nil))
	}
	requireNewSettings()

	// The schema cannot know that kubelet has this port. The new Holdfast does not start, and the node rolls back.
	s.undisturbed(t, func() {
		s.upgrade(t, "--set", "config.adminListen=127.0.0.1:10250")
		rig.Eventually(t, slowStep, "the bad upgrade fails", func(ctx context.Context) error {
			pod, err := s.podOf(ctx, "holdfast")
			if err != nil {
				return err
			}
			if isReady(&pod) {
				t.Fatal("the pod of a bad upgrade is ready, though it is the old Holdfast that runs")
			}
			return expectWithin(fmt.Sprint(pod.Status.InitContainerStatuses), "were rolled back", nil)
		})
		s.replacePod(t, "holdfast", "rollback", "holdfast")
		s.awaitRollout(t, "holdfast", "v1")
	}, "kubelet", "kube-proxy")
	requireNewSettings()

	s.undisturbed(t, func() {
		s.label(t, "removed")
		s.awaitRollout(t, "holdfast-uninstall", "v1")
		s.helm(t, "uninstall", "holdfast")
	})
	s.requireStraight(t)
}

func (s *stock) placeChart(t *testing.T) {
	t.Helper()
	program, err := env.HelmProgram()
	rig.Must(t, err)
	dir := t.TempDir()
	pack := exec.CommandContext(t.Context(), program, "package", "../../deploy/chart", "--version=1.0.0", "--app-version=v1", "--destination", dir)
	if out, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("helm package: %v\n%s", err, out)
	}
	for target, source := range map[string]string{helmProgram: program, chartArchive: filepath.Join(dir, filepath.Base(chartArchive))} {
		content, err := os.ReadFile(source)
		rig.Must(t, err)
		s.cluster.WriteFile(t, target, content)
	}
	s.cluster.Run(t, "chmod", "+x", helmProgram)
}

func (s *stock) helm(t *testing.T, args ...string) {
	t.Helper()
	s.cluster.Run(t, slices.Concat([]string{"env", "HOME=/tmp", helmProgram, "--kubeconfig", rig.AdminKubeconfig, "--namespace=kube-system"}, args)...)
}

func (s *stock) upgrade(t *testing.T, flags ...string) {
	t.Helper()
	s.replacePod(t, "holdfast", append([]string{"upgrade", "holdfast", chartArchive, "--reuse-values"}, flags...)...)
}

// replacePod runs helm, and waits until the DaemonSet has another pod.
func (s *stock) replacePod(t *testing.T, daemonSet string, args ...string) {
	t.Helper()
	old, err := s.podOf(t.Context(), daemonSet)
	rig.Must(t, err)
	s.helm(t, args...)
	rig.Eventually(t, slowStep, "the pod is replaced", func(ctx context.Context) error {
		pod, err := s.podOf(ctx, daemonSet)
		if err == nil && pod.UID == old.UID {
			return errors.New("it is the old one")
		}
		return err
	})
}

func (s *stock) podOf(ctx context.Context, daemonSet string) (corev1.Pod, error) {
	pods, err := s.pods(ctx, "app.kubernetes.io/name="+daemonSet)
	if err != nil || len(pods) != 1 {
		return corev1.Pod{}, errors.Join(err, fmt.Errorf("the DaemonSet has %d pods", len(pods)))
	}
	return pods[0], nil
}

// awaitReadiness calls meanwhile, if there is one, before each look at the pod.
func (s *stock) awaitReadiness(t *testing.T, when string, want bool, meanwhile func(context.Context)) {
	t.Helper()
	began := time.Now()
	rig.Eventually(t, slowStep, fmt.Sprintf("%s, and the pod has ready=%t", when, want), func(ctx context.Context) error {
		if meanwhile != nil {
			meanwhile(ctx)
		}
		pod, err := s.podOf(ctx, "holdfast")
		if err == nil && isReady(&pod) != want {
			return fmt.Errorf("its conditions are %+v", pod.Status.Conditions)
		}
		return err
	})
	t.Logf("%s: after %.0f s the pod has ready=%t", when, time.Since(began).Seconds(), want)
}
