//go:build node && install

package node_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// The real kubelet and kube-proxy run under the name that MicroK8s gives them, and so with its user agent.
func TestInstallUnderTheNameKubelite(t *testing.T) {
	t.Parallel()
	cluster := rig.Start(t, rig.Options{})
	node := cluster.AddNode(t, "kubelite", rig.NodeOptions{Holdfast: true, HoldfastArgs: []string{"--pod-access"}, Kubelite: true})
	w := createWeb(t, cluster, node, "web")
	w.awaitService(t)

	views := node.Run(t, "holdfast", "cache", "list", "--output=json")
	if !strings.Contains(views, `"client": "kubelite"`) || strings.Contains(views, `"client": "kube-proxy"`) {
		t.Fatalf("the clients are not called kubelite:\n%s", views)
	}
	// Only kubelet is shown the rewrite that leads pods to Holdfast.
	environments := node.Run(t, "sh", "-c", "cat /run/containerd/*.task/k8s.io/*/config.json")
	if !strings.Contains(environments, "KUBERNETES_SERVICE_HOST="+podAddress) {
		t.Fatal("no pod has been pointed at Holdfast")
	}
	rig.Eventually(t, patience, "check finds no error", func(ctx context.Context) error {
		problems, err := findProblems(ctx, node)
		for _, p := range problems {
			if p.Severity == "error" {
				err = errors.Join(err, fmt.Errorf("%+v", p))
			}
		}
		return err
	})

	awaitSettled(t, node, true)
	node.Cut(t)
	node.PowerOff()
	node.Boot(t)
	rig.Eventually(t, patience, "the pod serves", w.serves)
	rig.Eventually(t, patience, "kube-proxy has its rules", w.hasRules)
}
