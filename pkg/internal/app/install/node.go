package install

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// route is the way that a program's requests take. Its values are printed.
type route string

const (
	straight        route = "straight to the API server"
	throughHoldfast route = "through Holdfast"
)

// node is all that the installer asks of the API server and of the running Holdfast. Tests replace it.
type node interface {
	// reach makes one request with the kubeconfig.
	reach(ctx context.Context, kubeconfig string) error
	// awaitHoldfast waits until Holdfast relays a request, and fails if it has no cache.
	awaitHoldfast(ctx context.Context, s *setup) error
	// awaitKubelet must be called just after kubelet has been restarted.
	awaitKubelet(ctx context.Context, s *setup, way route) error
	replaceKubeProxy(ctx context.Context, s *setup, way route) (found bool, err error)
	addons(ctx context.Context, s *setup) ([]check.Addon, error)
	restartAddon(ctx context.Context, s *setup, a check.Addon) error
	removeAddress(netip.Addr) error
	removeCondition(ctx context.Context, kubeconfig string) error
}

type liveNode struct{}

const (
	nodeLeases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
	systemPods = "/api/v1/namespaces/kube-system/pods"
)

func (liveNode) reach(ctx context.Context, kubeconfig string) error {
	c, err := newClient(ctx, kubeconfig)
	if err != nil {
		return err
	}
	return c.getNode(ctx)
}

// awaitHoldfast uses the kubeconfig that kubelet is about to get, so that a fault in it shows before kubelet restarts.
func (liveNode) awaitHoldfast(ctx context.Context, s *setup) error {
	c, err := awaitClient(ctx, s.Through.Path)
	if err != nil {
		return err
	}
	if err := poll(ctx, c.getNode); err != nil {
		return err
	}
	state, err := admin.Ask[status.Status](ctx, s.StateDir, http.MethodGet, admin.StatusPath, admin.Filter{})
	if err == nil && !state.Cache.Available {
		return fmt.Errorf("it has no cache: %s", state.Cache.Problem)
	}
	return err
}

// awaitKubelet waits for the node's Lease to be renewed. The Ready condition would not do, since it stays true for most
// of a minute after kubelet has stopped.
func (liveNode) awaitKubelet(ctx context.Context, s *setup, way route) error {
	c, err := awaitClient(ctx, s.Direct)
	if err != nil {
		return err
	}
	var first *string
	return poll(ctx, func(ctx context.Context) error {
		var lease struct {
			Spec struct {
				RenewTime string `json:"renewTime"`
			} `json:"spec"`
		}
		err := c.do(ctx, http.MethodGet, nodeLeases+"/"+c.nodeName, &lease)
		if err != nil {
			return err
		}
		if first == nil {
			first = &lease.Spec.RenewTime
		}
		if *first == lease.Spec.RenewTime {
			return errors.New("it has not renewed its Lease; see journalctl -u kubelet")
		}
		if err := checkRoute(ctx, s, way, "kubelet", "pods"); err != nil {
			return fmt.Errorf("%w; see whether another --kubeconfig follows in systemctl status kubelet", err)
		}
		return nil
	})
}

// replaceKubeProxy deletes this node's kube-proxy pod, which a node has the right to do. The new pod mounts the
// ConfigMap as kubelet now sees it: rewritten if kubelet goes through Holdfast, and otherwise the original.
func (liveNode) replaceKubeProxy(ctx context.Context, s *setup, way route) (bool, error) {
	c, err := awaitClient(ctx, s.Direct)
	if err != nil {
		return false, err
	}
	var old []corev1.Pod
	err = poll(ctx, func(ctx context.Context) (err error) {
		old, err = c.kubeProxyPods(ctx)
		return err
	})
	if err != nil || old == nil {
		return false, err
	}
	deleted := map[types.UID]bool{}
	for _, pod := range old {
		err := c.do(ctx, http.MethodDelete, systemPods+"/"+pod.Name, &struct{}{})
		if err != nil && !errors.Is(err, errNotFound) {
			return true, err
		}
		deleted[pod.UID] = true
	}
	isOldOrStarting := func(p corev1.Pod) bool { return deleted[p.UID] || p.Status.Phase != corev1.PodRunning }
	return true, poll(ctx, func(ctx context.Context) error {
		pods, err := c.kubeProxyPods(ctx)
		if err != nil {
			return err
		}
		if len(pods) == 0 || slices.ContainsFunc(pods, isOldOrStarting) {
			return errors.New("no new pod runs; see kubectl -n kube-system describe pod -l k8s-app=kube-proxy")
		}
		return checkRoute(ctx, s, way, kubeProxy, "endpointslices")
	})
}

// kubeProxyPods leaves out pods that nothing would recreate, or that take their kubeconfig from elsewhere.
func (c *client) kubeProxyPods(ctx context.Context) ([]corev1.Pod, error) {
	var list corev1.PodList
	query := url.Values{"labelSelector": {"k8s-app=kube-proxy"}, "fieldSelector": {"spec.nodeName=" + c.nodeName}}
	err := c.do(ctx, http.MethodGet, systemPods+"?"+query.Encode(), &list)
	isConfig := func(v corev1.Volume) bool { return v.ConfigMap != nil && v.ConfigMap.Name == kubeProxy }
	var pods []corev1.Pod
	for _, pod := range list.Items {
		inDaemonSet := len(pod.OwnerReferences) > 0 && pod.OwnerReferences[0].Kind == "DaemonSet"
		if inDaemonSet && slices.ContainsFunc(pod.Spec.Volumes, isConfig) {
			pods = append(pods, pod)
		}
	}
	return pods, err
}

// checkRoute fails if a program should go through Holdfast, but is not watching a stored list of the resource there.
func checkRoute(ctx context.Context, s *setup, way route, program, resource string) error {
	if way == straight {
		return nil
	}
	filter := admin.Filter{Client: program, Resource: resource}
	views, err := admin.Ask[[]admin.View](ctx, s.StateDir, http.MethodGet, admin.CachePath, filter)
	if err == nil && !slices.ContainsFunc(views, func(v admin.View) bool { return v.State == "watched" }) {
		return fmt.Errorf("it does not watch %s through Holdfast", resource)
	}
	return err
}

// removeAddress also removes the IPv6 address, which the daemon adds unasked in an IPv6 cluster.
func (liveNode) removeAddress(address netip.Addr) error {
	for _, address := range []netip.Addr{address, podaccess.IPv6Address} {
		if err := podaccess.RemoveAddress(address); err != nil {
			return fmt.Errorf("%w; run ip address del %s/%d dev lo", err, address, address.BitLen())
		}
	}
	return nil
}
