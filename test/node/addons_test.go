//go:build node

package node_test

import (
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// TestAddonsStartOffline has Holdfast there before the add-ons, on a node where all that is unused is erased at once.
func TestAddonsStartOffline(t *testing.T) {
	t.Parallel()
	e := newEdge(t, rig.Options{}, rig.NodeOptions{Holdfast: true, HoldfastArgs: []string{"--pod-access-scope=system", "--erase-unused-after=2s"}})
	rig.Must(t, expect(e.node.Run(t, "cat", "/run/till/api-server"), "10.96.0.1\n", nil))

	// The agent's first start wrote its annotation. Only a second can show that it does not always write.
	problems, err := findProblems(t.Context(), e.node)
	if err != nil || len(problems) != 1 || problems[0].Code != "start-write" || !strings.Contains(problems[0].Message, "PATCH /api/v1/nodes/edge") {
		t.Fatalf("holdfast check finds %+v: %v", problems, err)
	}
	e.cluster.Kubectl(t, "--namespace=network", "delete", "pods", "--all")
	e.cluster.Kubectl(t, "--namespace=network", "rollout", "status", "daemonset/agent")
	rig.Eventually(t, patience, "holdfast check is clean", e.isClean)

	// A kubelet of another version finds other plugins listed as migrated, and exits if it cannot write its own list.
	const kubeconfig = "/etc/kubernetes/via-holdfast-kubelet.conf"
	e.cluster.Kubectl(t, "annotate", "--overwrite", "csinode", e.node.Name, "storage.alpha.kubernetes.io/migrated-plugins=kubernetes.io/rbd")
	e.node.Run(t, "kubectl", "--kubeconfig", kubeconfig, "get", "--raw", "/apis/storage.k8s.io/v1/csinodes/"+e.node.Name)

	e.awaitErasure(t, kubeconfig)
	rig.Must(t, e.isClean(t.Context()))
	e.survivesPowerCut(t, bootBudget)
	rig.Must(t, e.isClean(t.Context()))
	// kubelet says this of each round that fails, and exits after the sixth.
	if strings.Contains(e.node.Log(rig.Kubelet), "Failed to initialize CSINode") {
		t.Fatal("kubelet is on its way to exit over its CSINode")
	}
	e.reconnect(t)
	e.awaitFetch(t, patience)
	rig.Must(t, e.isClean(t.Context()))
	requireNoExits(t, e.node)
}
