//go:build node && install

package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// The real kubelet, kube-proxy and CoreDNS hold nothing of their own, and come back from the shared views.
func TestInstallWithSharedWatches(t *testing.T) {
	t.Parallel()
	e := newEdge(t, rig.Options{}, rig.NodeOptions{Holdfast: true, HoldfastArgs: []string{"--pod-access-scope=system", "--share-watches"}})
	// The agent's first start wrote its annotation. Only a second can show that it does not always write.
	e.cluster.Kubectl(t, "--namespace=network", "delete", "pods", "--all")
	e.cluster.Kubectl(t, "--namespace=network", "rollout", "status", "daemonset/agent")
	rig.Eventually(t, patience, "holdfast check is clean", e.isClean)
	areShared := func(context.Context) error {
		var views []struct{ User, Resource, State string }
		rig.Must(t, json.Unmarshal([]byte(e.node.Run(t, "holdfast", "cache", "list", "--output=json")), &views))
		var shared []string
		for _, v := range views {
			if v.State == "shared" {
				shared = append(shared, v.User+" "+v.Resource)
			}
		}
		const kubelet, kubeProxy, coreDNS = "system:node:edge ", "kube-proxy ", "coredns "
		const endpointSlices = "endpointslices.discovery.k8s.io"
		for _, want := range []string{
			kubelet + "services", kubelet + "nodes", kubeProxy + "services", kubeProxy + endpointSlices, coreDNS + "services", coreDNS + endpointSlices,
		} {
			if !slices.ContainsFunc(shared, func(view string) bool { return strings.HasSuffix(view, want) }) {
				return fmt.Errorf("%s is not among %q", want, shared)
			}
		}
		return nil
	}
	rig.Eventually(t, patience, "the watches are shared", areShared)
	e.survivesPowerCut(t, bootBudget)
	rig.Must(t, e.isClean(t.Context()))
	e.reconnect(t)
	e.awaitFetch(t, patience)
	createWeb(t, e.cluster, e.node, "later").awaitService(t)
	rig.Eventually(t, patience, "the watches are shared again", areShared)
	requireNoExits(t, e.node)
}
