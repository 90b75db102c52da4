//go:build linux

package rig

import (
	"context"
	"encoding/json"
	"path"
	"testing"
)

// HoldfastAdminURL is Holdfast's admin endpoint, as seen from its node.
const HoldfastAdminURL = "http://127.0.0.1:10267"

// HoldfastStatus is the part of /v1/status that tests wait on.
type HoldfastStatus struct {
	Online bool `json:"online"`
	Cache  struct {
		Available     bool `json:"available"`
		PendingWrites int  `json:"pendingWrites"`
		FailedWrites  int  `json:"failedWrites"`
		Damaged       int  `json:"damaged"`
	} `json:"cache"`
	Conflicts []struct {
		Client   string `json:"client"`
		Resource string `json:"resource"`
	} `json:"conflicts"`
	Site struct {
		Peers []struct {
			State string `json:"state"`
		} `json:"peers"`
	} `json:"site"`
}

// HoldfastStatus asks the node's Holdfast how it is.
func (n *Node) HoldfastStatus(ctx context.Context) (HoldfastStatus, error) {
	var status HoldfastStatus
	body, err := n.Get(ctx, HoldfastAdminURL+"/v1/status")
	if err == nil {
		err = json.Unmarshal([]byte(body), &status)
	}
	return status, err
}

// PointAtHoldfast runs `holdfast kubeconfig` on a kubeconfig of the node, and
// returns the path of the result.
func (n *Node) PointAtHoldfast(t testing.TB, kubeconfig string) string {
	t.Helper()
	n.WriteFile(t, viaHoldfast(kubeconfig), []byte(n.Run(t, "holdfast", "kubeconfig", "--from", kubeconfig)))
	return viaHoldfast(kubeconfig)
}

func (n *Node) addHoldfast(t testing.TB) {
	t.Helper()
	n.InstallProgram(t, "holdfast", HoldfastProgram(t))
	n.addService(Holdfast, "/usr/local/bin/holdfast serve --kubeconfig="+KubeletKubeconfig, n.options.HoldfastArgs)
}

func (n *Node) pointClientsAtHoldfast(t testing.TB) {
	t.Helper()
	Eventually(t, patience, "holdfast is ready", func(ctx context.Context) error {
		_, err := n.Get(ctx, HoldfastAdminURL+"/readyz")
		return err
	})
	if n.options.Bootstrap {
		// kubelet derives its lasting kubeconfig from this one.
		n.PointAtHoldfast(t, bootstrapKubeconfig)
	} else {
		n.PointAtHoldfast(t, KubeletKubeconfig)
	}
	if !n.options.KubeProxyDaemonSet {
		n.PointAtHoldfast(t, kubeProxyKubeconfig)
	}
}

// route returns the kubeconfig that a component uses in place of one that names the API server.
func (n *Node) route(kubeconfig string) string {
	if n.options.Holdfast {
		return viaHoldfast(kubeconfig)
	}
	return kubeconfig
}

func viaHoldfast(kubeconfig string) string {
	return path.Join(path.Dir(kubeconfig), "via-holdfast-"+path.Base(kubeconfig))
}
