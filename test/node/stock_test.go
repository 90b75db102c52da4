//go:build node && install

package node_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

const (
	installedProgram = "/opt/holdfast/bin/holdfast"
	// slowStep bounds a whole install or uninstall.
	slowStep = 5 * time.Minute
)

// stock is a kubeadm node with a workload, which begins by talking straight to the API server.
type stock struct {
	cluster *rig.Cluster
	node    *rig.Node
	web     *web
	// files is what an install may touch, as it was before.
	files string
	webs  int
}

func newStock(t *testing.T) *stock {
	s := &stock{cluster: rig.Start(t, rig.Options{KubeProxyAddon: rig.NFTables})}
	s.node = s.cluster.AddNode(t, "edge", rig.NodeOptions{Systemd: true, Bootstrap: true, KubeProxyDaemonSet: true})
	// As kubeadm join does.
	s.node.Run(t, "rm", "/etc/kubernetes/bootstrap-kubelet.conf")
	s.web = createWeb(t, s.cluster, s.node, "web")
	s.web.awaitService(t)
	s.files = s.listFiles(t)
	return s
}

func (s *stock) listFiles(t *testing.T) string {
	return s.node.Run(t, "sh", "-c", "find /etc/systemd/system /opt -mindepth 1 ! -path /opt/holdfast | sort; md5sum "+rig.KubeletKubeconfig)
}

func (s *stock) mainPID(t *testing.T, unit string) string {
	return strings.TrimSpace(s.node.Run(t, "systemctl", "show", "--value", "--property=MainPID", unit))
}

func (s *stock) pods(ctx context.Context, selector string) ([]corev1.Pod, error) {
	list, err := s.cluster.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: selector})
	return list.Items, err
}

// container identifies the running container of the one pod with that label.
func (s *stock) container(t *testing.T, selector string) (id string) {
	t.Helper()
	rig.Eventually(t, patience, selector+" runs", func(ctx context.Context) error {
		pods, err := s.pods(ctx, selector)
		if err != nil || len(pods) != 1 || len(pods[0].Status.ContainerStatuses) == 0 || pods[0].Status.ContainerStatuses[0].State.Running == nil {
			return errors.Join(err, fmt.Errorf("none of %d pods is the one that runs", len(pods)))
		}
		id = pods[0].Status.ContainerStatuses[0].ContainerID
		return nil
	})
	return id
}

// undisturbed fails if change restarts the workload or any of the units.
func (s *stock) undisturbed(t *testing.T, change func(), units ...string) {
	t.Helper()
	look := func() string {
		state := s.container(t, "app="+s.web.name)
		for _, unit := range units {
			if unit == string(rig.KubeProxy) {
				state += " " + s.container(t, "k8s-app=kube-proxy")
			} else {
				state += " " + s.mainPID(t, unit)
			}
		}
		return state
	}
	before := look()
	change()
	if after := look(); after != before {
		t.Fatalf("the workload or one of %q was restarted: %s became %s", units, before, after)
	}
}

// survivesOfflineReboot leaves the link cut.
func (s *stock) survivesOfflineReboot(t *testing.T, program string) {
	t.Helper()
	rig.Eventually(t, patience, "holdfast check finds no error", func(ctx context.Context) error {
		// Its exit code tells of warnings too.
		report, _ := s.node.Try(ctx, nil, program, "check", "--output=json")
		return expectWithin(report, `"ready": true`, nil)
	})
	awaitHoldfast(t, s.node, true)
	s.node.Cut(t)
	s.node.PowerOff()
	s.node.Boot(t)
	s.web.awaitService(t)
	t.Logf("%.1f s after the offline boot, the workload answers through its ClusterIP", time.Since(s.node.BootedAt).Seconds())
}

// requireStraight shows that the node has its old files, and follows the cluster with no Holdfast.
func (s *stock) requireStraight(t *testing.T) {
	t.Helper()
	rig.Must(t, expect(s.listFiles(t), s.files, nil))
	if _, err := s.node.Dial(t.Context(), "tcp", "127.0.0.1:10268"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("Holdfast's port must be closed, but a dial gave: %v", err)
	}
	s.requireFollowing(t)
}

// requireFollowing needs both kubelet and kube-proxy to hear from the API server.
func (s *stock) requireFollowing(t *testing.T) {
	t.Helper()
	s.webs++
	createWeb(t, s.cluster, s.node, fmt.Sprint("probe", s.webs)).awaitService(t)
}
