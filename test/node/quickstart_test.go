//go:build node && install

package node_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// stockEdge is an edge node that has been running with no Holdfast, and has just been given the binary.
type stockEdge struct {
	*edge
	// holdfast runs the command.
	holdfast *stock
}

func newStockEdge(t *testing.T, clusterOptions rig.Options, options rig.NodeOptions) stockEdge {
	options.Systemd = true
	e := newEdge(t, clusterOptions, options)
	e.node.InstallProgram(t, "holdfast", rig.HoldfastProgram(t))
	return stockEdge{e, &stock{cluster: e.cluster, node: e.node}}
}

func (e stockEdge) install(t *testing.T) {
	t.Helper()
	e.holdfast.says(t, "could reboot offline", "install", "--restart-addons")
}

// TestInstallWithAddons runs the README's quick start, and nothing else, on a node with add-ons.
func TestInstallWithAddons(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	rig.Must(t, err)
	quickStart := strings.Fields(regexp.MustCompile(`sudo bin/holdfast (install[^#\n]*)`).FindStringSubmatch(string(readme))[1])
	for name, options := range map[string]rig.Options{"IPv4": {}, "IPv6": {IPv6: true}} {
		t.Run(name, func(t *testing.T) {
			e := newStockEdge(t, options, rig.NodeOptions{})
			application := e.cluster.Kubectl(t, "get", "pods", "--output=jsonpath={..containerID}")
			pods := e.cluster.Kubectl(t, "get", "pods", "--all-namespaces", "--selector=k8s-app!=kube-proxy", "--output=jsonpath={..metadata.uid}")
			e.holdfast.says(t, "could reboot offline: 6 pods, 0 errors, 0 warnings", quickStart...)
			rig.Must(t, expect(e.cluster.Kubectl(t, "get", "pods", "--output=jsonpath={..containerID}"), application, nil))
			rig.Must(t, expect(e.cluster.Kubectl(t, "get", "pods", "--all-namespaces", "--selector=k8s-app!=kube-proxy", "--output=jsonpath={..metadata.uid}"), pods, nil))
			e.survivesPowerCut(t, bootBudget)
			e.holdfast.says(t, "0 errors, 0 warnings", "check")
			e.reconnect(t)

			e.holdfast.configure(t, "eraseUnusedAfter: 2s\n")
			e.holdfast.says(t, "Holdfast is installed.", "install")
			e.awaitErasure(t, "/opt/holdfast/kubelet.conf")
			rig.Must(t, e.isClean(t.Context()))
			e.survivesPowerCut(t, bootBudget)
			e.reconnect(t)

			e.holdfast.says(t, "Holdfast is uninstalled.", "uninstall")
			if addresses := e.node.Run(t, "ip", "address", "show", "lo"); regexp.MustCompile(`169\.254|fd68`).MatchString(addresses) {
				t.Fatalf("an address of pod access remains:\n%s", addresses)
			}
			// CoreDNS learns of a new Service only if it reaches the API server again.
			e.cluster.Kubectl(t, "delete", "service", "files")
			e.cluster.Apply(t, shopManifests)
			rig.Eventually(t, patience, "kube-proxy has the Service's new address", func(ctx context.Context) error {
				rules, err := e.node.ProxyRules(ctx)
				return expectWithin(rules, e.cluster.Kubectl(t, "get", "service", "files", "--output=jsonpath={.spec.clusterIP}"), err)
			})
			e.awaitFetch(t, patience)
		})
	}
}
