//go:build linux

package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"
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

// HoldfastMetric returns the value of one of Holdfast's metrics that has no labels.
func (n *Node) HoldfastMetric(ctx context.Context, name string) (value float64, err error) {
	metrics, err := n.Get(ctx, HoldfastAdminURL+"/metrics")
	if err != nil {
		return 0, err
	}
	_, rest, found := strings.Cut(metrics, "\n"+name+" ")
	if !found {
		return 0, fmt.Errorf("holdfast has no metric %s", name)
	}
	_, err = fmt.Sscan(rest, &value)
	return value, err
}

// StoredView is the part of a line of `holdfast cache list` that tests wait on.
type StoredView struct {
	User            string `json:"user"`
	Name            string `json:"name"`
	ResourceVersion uint64 `json:"resourceVersion,string"`
}

// StoredViews runs `holdfast cache list` with these flags.
func (n *Node) StoredViews(ctx context.Context, flags ...string) (views []StoredView, err error) {
	output, err := n.Try(ctx, nil, append([]string{"holdfast", "cache", "list", "--output=json"}, flags...)...)
	if err == nil {
		err = json.Unmarshal([]byte(output), &views)
	}
	return views, err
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
