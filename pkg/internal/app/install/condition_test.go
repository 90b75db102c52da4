package install

import (
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/holdfast-edge/holdfast/test/env"
)

func TestANodeMayRemoveItsCondition(t *testing.T) {
	must := (&machine{t: t}).must
	cluster, err := env.StartCluster()
	must(err)
	t.Cleanup(func() { must(cluster.Close()) })
	certificate, err := cluster.CA.Issue("system:node:edge", "system:nodes")
	must(err)
	kubeconfig := filepath.Join(t.TempDir(), "kubelet.conf")
	must(cluster.WriteKubeconfig(kubeconfig, certificate))
	api, err := corev1client.NewForConfig(cluster.Config(cluster.Admin))
	must(err)

	// A Node that is gone has no condition either.
	must(liveNode{}.removeCondition(t.Context(), kubeconfig))
	_, err = api.Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "edge", Annotations: map[string]string{
			"holdfast.io/version": "v1", "holdfast.io/last-outage": "{}", "other": "kept",
		}},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: "OutageReady", Status: "True"}, {Type: "Ready", Status: "True"}}},
	}, metav1.CreateOptions{})
	must(err)
	for range 2 {
		must(liveNode{}.removeCondition(t.Context(), kubeconfig))
		node, err := api.Nodes().Get(t.Context(), "edge", metav1.GetOptions{})
		must(err)
		if c := node.Status.Conditions; len(c) != 1 || c[0].Type != "Ready" || len(node.Annotations) != 1 || node.Annotations["other"] != "kept" {
			t.Fatalf("the Node has the conditions %v and the annotations %v", c, node.Annotations)
		}
	}
}
